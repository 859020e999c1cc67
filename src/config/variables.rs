//! `.env` and the process environment, and their use in `${NAME}`.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};

use super::node::Size;
use super::{Diagnostic, Position, Source, dotenv, user_home};

/// The variables of `.env`, laid over those of the process.
#[derive(Clone, Debug, Default)]
pub struct Variables {
    env_file: PathBuf,
    file: HashMap<String, String>,
    process: HashMap<String, String>,
}

/// A text after one pass of substitution.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Expansion<'a> {
    pub text: String,
    /// The name and value of each variable that went in.
    pub used: Vec<(&'a str, &'a str)>,
    /// Variables with neither value nor default.
    pub unset: Vec<&'a str>,
}

/// What becomes of the placeholder of an unset variable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unset {
    Kept,
    Dropped,
}

impl Variables {
    /// Never fails: what cannot be read is left out, with a warning.
    pub fn load(env_file: &Path) -> (Self, Vec<Diagnostic>) {
        let process = env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let mut variables =
            Self { env_file: env_file.to_owned(), process: process.collect(), ..Self::default() };
        let warnings = match Source::read_or_empty(env_file) {
            Ok(source) => variables.read(&source),
            Err(error) => vec![Diagnostic::warning(env_file, None, error.message)],
        };
        (variables, warnings)
    }

    /// Adds the assignments of a `.env` file.
    pub fn read(&mut self, source: &Source) -> Vec<Diagnostic> {
        const MAX_WARNINGS: usize = 20;
        let mut room = Size::MAX_BYTES;
        let mut warnings = Vec::new();
        for line in dotenv::parse(&source.text) {
            let value = line.assignment.and_then(|assignment| {
                let value = if assignment.literal {
                    assignment.value
                } else {
                    let expansion = self.expand(&assignment.value, Unset::Dropped, room);
                    expansion.ok_or("its variables expand to too much text")?.text
                };
                Ok((assignment.name, value))
            });
            match value {
                Ok((name, value)) => {
                    room = room.saturating_sub(value.len());
                    self.file.insert(name.to_owned(), value);
                }
                Err(cause) if warnings.len() < MAX_WARNINGS => {
                    let position = Some(Position::at(&source.text, line.span.start));
                    let message = format!("this line is skipped: {cause}");
                    warnings.push(Diagnostic::warning(&source.path, position, message));
                }
                Err(_) => {}
            }
        }
        warnings
    }

    /// Behaves as if `.env` ended with these.
    pub fn assume(&mut self, assignments: &[(String, String)]) {
        self.file.extend(assignments.iter().cloned());
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.file.get(name).or_else(|| self.process.get(name)).map(String::as_str)
    }

    /// Where a missing variable should be put.
    pub fn file(&self) -> &Path {
        &self.env_file
    }

    /// The variables of `.env` alone.
    pub fn in_file(&self) -> impl Iterator<Item = (&str, &str)> {
        self.file.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Replaces `${NAME}`, `${env:NAME}` and `${NAME:-default}`; `$${` is a plain `${`. What goes in
    /// is not looked at again. `None` if the result would be longer than `limit`.
    pub fn expand<'a>(&'a self, mut text: &'a str, unset: Unset, limit: usize) -> Option<Expansion<'a>> {
        let mut expansion = Expansion::default();
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expansion.text.extend([before, "${"]);
                text = after;
                continue;
            }
            let Some((inside, rest)) = after.split_once('}') else { break };
            expansion.text.push_str(before);
            if !self.substitute(inside, &mut expansion) && unset == Unset::Kept {
                expansion.text.extend(["${", inside, "}"]);
            }
            if expansion.text.len() > limit {
                return None;
            }
            text = rest;
        }
        expansion.text.push_str(text);
        (expansion.text.len() <= limit).then_some(expansion)
    }

    /// Appends the value of `${inside}`, if it has one.
    fn substitute<'a>(&'a self, inside: &'a str, expansion: &mut Expansion<'a>) -> bool {
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, d)| (name, Some(d)));
        let name = name.trim();
        let name = name.strip_prefix("env:").map_or(name, str::trim);
        match (self.get(name), default, name) {
            (None | Some(""), Some(default), _) => expansion.text.push_str(default),
            (Some(value), ..) => {
                expansion.text.push_str(value);
                expansion.used.push((name, value));
            }
            (None, None, "/" | "pathSeparator") => expansion.text.push('/'),
            (None, None, "userHome") if user_home().is_some() => {
                expansion.text.push_str(&user_home().unwrap_or_default().to_string_lossy());
            }
            (None, None, _) => {
                expansion.unset.push(name);
                return false;
            }
        }
        true
    }
}

/// `text` in a form that expands to itself.
pub fn escape_variables(text: &str) -> String {
    text.replace("${", "$${")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(text: &str) -> (Variables, Vec<Diagnostic>) {
        let process = [("A", "process"), ("P", "process")].map(|(k, v)| (k.to_owned(), v.to_owned()));
        let mut variables = Variables { process: process.into(), ..Variables::default() };
        let warnings = variables.read(&Source::new(Path::new(".env"), text));
        (variables, warnings)
    }

    #[test]
    fn each_form_expands_once() {
        let (variables, _) = variables("A=a\nEMPTY=\nNESTED='${A}'\nJOINED=${A}-${P}-${NONE}");
        for (text, expected) in [
            ("${A}${ env:A }${P}", "aaprocess"),
            ("${NONE:-x y} ${EMPTY:-d} ${A:-d} [${EMPTY}]", "x y d a []"),
            ("${NESTED} ${JOINED}", "${A} a-process-"),
            ("$A $${A} ${NONE} ${A", "$A ${A} ${NONE} ${A"),
            (&escape_variables("$${A} ${A}"), "$${A} ${A}"),
        ] {
            assert_eq!(variables.expand(text, Unset::Kept, 100).unwrap().text, expected);
        }
    }

    #[test]
    fn doubling_a_variable_again_and_again_ends_at_the_limit() {
        let (variables, warnings) = variables(&"A=${A}${A}\n".repeat(100));
        assert!(variables.get("A").unwrap().len() <= Size::MAX_BYTES);
        assert!(warnings[0].message.contains("too much text"));
    }
}
