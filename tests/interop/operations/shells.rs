//! The completion scripts in their shells.

use std::path::Path;

use serde_json::json;

use crate::support::*;

/// What is typed before a tab, and the line after it.
const CASES: [(&str, &str); 7] = [
    ("hermesctl doc", "hermesctl doctor "),
    ("hermesctl --json restart ", "hermesctl --json restart a "),
    ("hermesctl call mcp_a_e", "hermesctl call mcp_a_echo "),
    ("hermesctl call a.echo t", "hermesctl call a.echo text="),
    ("hermesctl tools --format=o", "hermesctl tools --format=openai "),
    ("hermesctl import hermesd.y", "hermesctl import hermesd.yaml "),
    ("hermesctl call a.echo text@=hermesd.y", "hermesctl call a.echo text@=hermesd.yaml "),
];

fn serving() -> Home {
    let (home, _a) = Home::serving(Script::new(), json!({}));
    let programs = Path::new(HERMESCTL).parent().unwrap().display();
    home.set_env("PATH", format!("{programs}:/usr/bin:/bin")).set_env("TERM", "xterm");
    home
}

/// Types each case and a tab at a terminal. The shell's start-up file makes Ctrl-T note the line.
fn assert_completes(home: &Home, shell: &str) {
    let mut terminal =
        Running::spawn(home.command("script").args(["--quiet", "--command", shell, "/dev/null"]));
    wait_until("the shell prompts", || terminal.stdout().contains("ready>"));
    for (index, (typed, completed)) in CASES.into_iter().enumerate() {
        terminal.input(format!("{typed}\t\x14"));
        let line = wait_for("the line is noted", || home.read("lines").lines().nth(index).map(str::to_owned));
        assert_eq!(line, completed);
    }
}

#[test]
fn bash_completes() {
    let home = serving();
    let start_up = r#"source <(hermesctl completions bash)
        bind -x '"\C-t": echo "$READLINE_LINE" >>lines; READLINE_LINE='
        PS1='ready>'"#;
    home.write("bashrc", start_up);
    assert_completes(&home, "bash --rcfile bashrc -i");
}

#[test]
fn zsh_completes_with_the_script_sourced_or_on_its_path() {
    let ways =
        ["compinit -u; source <(hermesctl completions zsh)", "fpath=(~/functions $fpath); compinit -u"];
    for way in ways {
        let home = serving();
        home.write("functions/_hermesctl", home.ctl(&["completions", "zsh"]).text());
        let note = r#"note() { print -r -- $BUFFER >>lines; BUFFER= }; zle -N note; bindkey -e '^T' note"#;
        home.write(".zshrc", format!("autoload compinit; {way}\n{note}\nPS1='ready>'"));
        assert_completes(&home, "zsh --no-globalrcs -i");
    }
}

#[test]
fn fish_completes() {
    let home = serving();
    for (typed, completed) in CASES {
        let script = "hermesctl completions fish | source; complete --do-complete $argv[1]";
        let offered = run(home.command("fish").args(["--no-config", "--command", script, typed])).text();
        let words: Vec<_> = offered.lines().filter_map(|line| line.split('\t').next()).collect();
        assert_eq!(words, [completed.trim_end().rsplit(' ').next().unwrap()], "{typed}");
    }
}
