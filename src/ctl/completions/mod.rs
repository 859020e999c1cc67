//! `hermesctl completions`. A shell's script only passes its words back here, so all shells agree
//! with each other and with the command table.

mod line;
mod live;

use super::wording::is_inert;
use super::{Args, Command, Context, Outcome};
use crate::text::did_you_mean;
use line::{Line, Wanted};
use live::Live;

pub const COMPLETIONS: Command = Command {
    name: "completions",
    operands: "bash|zsh|fish",
    summary: "Print a shell's completion script",
    flags: &[],
    run,
};

const SCRIPTS: [(&str, &str); 3] = [
    ("bash", include_str!("hermesctl.bash")),
    ("zsh", include_str!("hermesctl.zsh")),
    ("fish", include_str!("hermesctl.fish")),
];
/// Asks the script to complete a file's name.
const FILES: &str = ":files";

/// A word, and what it means if that is worth saying.
type Candidate = (String, &'static str);

/// Words after the shell's name are a command line's, of which the last is to be completed.
fn run(context: &Context, mut args: Args) -> Outcome {
    let shell = args.word("bash|zsh|fish")?;
    let Some((_, script)) = SCRIPTS.iter().find(|(name, _)| *name == shell) else {
        let hint = did_you_mean(&shell, SCRIPTS.map(|(name, _)| name));
        return Err(args.misuse(format_args!("there is no completion for the shell '{shell}'{hint}")).into());
    };
    match args.rest()?.split_last() {
        Some((typed, earlier)) => complete(context, &Line::read(earlier), typed),
        None => context.write(script.as_bytes()),
    }
    Ok(())
}

fn complete(context: &Context, line: &Line, typed: &str) {
    let (kept, wanted) = line.wanted(typed);
    let live = || Live::of(line);
    let plain = |words: Vec<String>| words.into_iter().map(|word| (word, "")).collect();
    let candidates: Vec<Candidate> = match wanted {
        Wanted::File => return context.print(FILES),
        Wanted::OneOf(candidates) => candidates,
        Wanted::Server => plain(live().servers()),
        Wanted::Profile => plain(live().profiles()),
        Wanted::Tool => plain(live().tools(typed)),
        Wanted::ToolOf(server) => plain(live().tools_of(server)),
        Wanted::ParameterOf(tool) => plain(live().parameters(tool)),
        Wanted::Token => plain(live().tokens()),
        Wanted::CatalogEntry => {
            plain(crate::setup::catalog::load().0.into_iter().map(|manifest| manifest.name).collect())
        }
    };
    for (word, meaning) in candidates {
        let word = format!("{kept}{word}");
        // Servers choose their own names, and a shell puts a completion on its line unquoted.
        if word.starts_with(typed) && is_inert(&word) {
            context.write(format!("{word}\t{meaning}\n").as_bytes());
        }
    }
}
