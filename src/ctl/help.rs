//! `--help`, written from the command table.

use super::command::{Command, Flag, GLOBAL_FLAGS};
use super::{Context, GROUPS, Style, Table};

/// One line: the command with its operands and flags.
pub fn usage(command: &Command) -> String {
    let flags = command.flags.iter().map(|flag| format!(" [{}]", long_form(flag)));
    format!("hermesctl {}{}", command.synopsis(), flags.collect::<String>())
}

pub fn overview(context: &Context) {
    context.print("Use and manage the MCP servers that hermesd runs.\n");
    context.print("Usage: hermesctl [OPTIONS] COMMAND");
    let width = super::commands().map(|command| command.name.len()).max().unwrap_or(0);
    for (title, commands) in GROUPS {
        heading(context, title);
        for command in *commands {
            context.print(format_args!("  {:width$}  {}", command.name, command.summary));
        }
    }
    flags(context, "Options", GLOBAL_FLAGS);
    context.print("\nTry 'hermesctl tools', then 'hermesctl call TOOL key=value'.");
    context.print("'hermesctl COMMAND --help' and 'man hermesctl' say more.");
}

pub fn command(context: &Context, command: &Command) {
    context.print(format_args!("{}.\n", command.summary));
    let options = if command.flags.is_empty() { "" } else { " [OPTIONS]" };
    context.print(format_args!("Usage: hermesctl {}{options}", command.synopsis()));
    if !command.flags.is_empty() {
        flags(context, "Options", command.flags);
    }
    flags(context, "Options of every command", GLOBAL_FLAGS);
}

fn heading(context: &Context, title: &str) {
    context.print("");
    context.print_styled(&[(Style::Bold, title), (Style::Bold, ":")]);
}

fn flags(context: &Context, title: &str, flags: &[Flag]) {
    heading(context, title);
    let mut table = Table::headless();
    for flag in flags {
        let short = flag.short.map_or_else(|| "    ".to_owned(), |letter| format!("-{letter}, "));
        table.row([format!("  {short}{}", long_form(flag)), flag.help.to_owned()]);
    }
    context.print_table(&table);
}

fn long_form(flag: &Flag) -> String {
    match flag.value {
        Some(value) => format!("--{} {value}", flag.name),
        None => format!("--{}", flag.name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ctl::commands;

    const MANUAL: &str = include_str!("../../man/hermesctl.1");

    fn words(text: &str) -> Vec<&str> {
        text.split_whitespace().collect()
    }

    fn has_flag(text: &str, flag: &Flag) -> bool {
        words(text).contains(&format!("-{}", flag.name).as_str())
    }

    #[test]
    fn the_manual_has_every_command_with_its_flags() {
        // An entry's tag is the rest of its line, or runs from `Xo` to `Xc`.
        let tag = |entry: &'static str| match entry.strip_prefix("Xo\n.") {
            Some(entry) => entry.split("\n.Xc").next(),
            None => entry.lines().next(),
        };
        let tags: Vec<_> = MANUAL.split("\n.It ").filter_map(tag).collect();
        for command in commands() {
            let name = format!("Cm {}", command.name);
            let tag = tags.iter().find(|tag| words(tag).starts_with(&words(&name)));
            let tag = tag.unwrap_or_else(|| panic!("hermesctl(1) lacks '{}'", command.name));
            for flag in command.flags {
                assert!(has_flag(tag, flag), "hermesctl(1) lacks '{} --{}'", command.name, flag.name);
            }
        }
        for flag in GLOBAL_FLAGS {
            assert!(tags.iter().any(|tag| has_flag(tag, flag)), "hermesctl(1) lacks --{}", flag.name);
        }
    }
}
