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
