//! Asking the person at the terminal.

use std::io::{self, BufRead, IsTerminal, Read};
use std::os::fd::AsFd;

use super::{Context, output};
use crate::protocol::{Failure, Kind};
use crate::sys::terminal::EchoOff;
use crate::text;

const MAX_ANSWER_BYTES: u64 = 64 * 1024;

impl Context {
    /// Whether someone can see a question and type an answer.
    pub fn interactive(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// Shows `prompt` and reads a line, trimmed. `None` is the end of input.
    pub fn ask(&self, prompt: &str) -> Result<Option<String>, Failure> {
        output::write_stderr(&text::escape_text(prompt));
        let mut line = String::new();
        if io::stdin().lock().take(MAX_ANSWER_BYTES).read_line(&mut line).map_err(unreadable)? == 0 {
            output::write_stderr("\n");
            return Ok(None);
        }
        Ok(Some(line.trim().to_owned()))
    }

    /// As [`Self::ask`], without showing what is typed.
    pub fn ask_secret(&self, prompt: &str) -> Result<Option<String>, Failure> {
        let stdin = io::stdin();
        let _hidden =
            stdin.is_terminal().then(|| EchoOff::new(stdin.as_fd())).transpose().map_err(unreadable)?;
        self.ask(prompt)
    }
}

fn unreadable(error: io::Error) -> Failure {
    Failure::new(Kind::Usage, format!("can't read the answer from standard input: {error}"))
}
