//! Why a server's program could not be started, and what to do about it.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub enum SpawnError {
    /// A bare name is in none of the folders searched.
    NotFound {
        command: String,
        path_variable: String,
        other_folders: Vec<PathBuf>,
    },
    NoSuchFile(PathBuf),
    NotExecutable(PathBuf),
    /// The file exists, but not the program that runs it: its `#!` line's, or its ELF loader.
    NoInterpreter {
        path: PathBuf,
        interpreter: Option<String>,
    },
    BadFolder {
        path: PathBuf,
        cause: io::Error,
    },
    NulByte,
    Exec {
        path: PathBuf,
        cause: io::Error,
    },
    Keeper(io::Error),
}

impl SpawnError {
    /// Explains why executing `path`, which was there a moment ago, failed.
    pub(super) fn from_exec(path: PathBuf, cause: io::Error) -> SpawnError {
        if cause.kind() == io::ErrorKind::NotFound && path.exists() {
            SpawnError::NoInterpreter { interpreter: interpreter_of(&path), path }
        } else {
            SpawnError::Exec { path, cause }
        }
    }
}

fn interpreter_of(script: &Path) -> Option<String> {
    /// As much of the first line as the kernel reads.
    const HEAD_BYTES: u64 = 256;

    let mut head = Vec::new();
    File::open(script).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    let line = String::from_utf8_lossy(head.strip_prefix(b"#!")?);
    line.split([' ', '\t', '\n']).find(|word| !word.is_empty()).map(str::to_owned)
}

impl fmt::Display for SpawnError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            SpawnError::NotFound { command, path_variable, other_folders } => {
                write!(f, "command {command:?} not found in PATH ({path_variable})")?;
                for (index, folder) in other_folders.iter().enumerate() {
                    write!(f, "{}{}", if index == 0 { " or in " } else { ", " }, folder.display())?;
                }
                f.write_str(if command.contains(' ') {
                    "; `command` is the program alone: move the rest to `args`"
                } else if path_variable.contains('$') {
                    "; that PATH has a variable that was not expanded: write it as ${NAME}"
                } else {
                    "; install it, give its full path, or set PATH in the server's `env`"
                })
            }
            SpawnError::NoSuchFile(path) if path.as_os_str().as_encoded_bytes().contains(&b' ') => write!(
                f,
                "command {path:?} does not exist; `command` is the program alone, and its arguments go in `args`"
            ),
            SpawnError::NoSuchFile(path) => write!(f, "command {path:?} does not exist; check its path"),
            SpawnError::NotExecutable(path) if path.is_dir() => {
                write!(f, "command {path:?} is a folder; name the program inside it")
            }
            SpawnError::NotExecutable(path) => write!(
                f,
                "command {path:?} is not executable; run `chmod +x` on it, or make its interpreter the `command`"
            ),
            SpawnError::NoInterpreter { path, interpreter: Some(name) } if name.ends_with('\r') => {
                write!(
                    f,
                    "script {path:?} has Windows line endings, which spoil its #! line; convert them to LF"
                )
            }
            SpawnError::NoInterpreter { path, interpreter: Some(name) } => write!(
                f,
                "script {path:?} needs the interpreter {name:?}, which does not exist; install it, or reinstall the script"
            ),
            SpawnError::NoInterpreter { path, interpreter: None } => write!(
                f,
                "program {path:?} needs a dynamic loader that this system lacks; install a build made for it"
            ),
            SpawnError::BadFolder { path, cause } => {
                write!(
                    f,
                    "cannot enter the working folder {path:?}: {cause}; set the server's `cwd` to one that exists"
                )
            }
            SpawnError::NulByte => {
                f.write_str("`args` or `env` holds a NUL character, which no program can be given")
            }
            SpawnError::Exec { path, cause } => write!(f, "cannot run {path:?}: {cause}"),
            SpawnError::Keeper(cause) if cause.kind() == io::ErrorKind::NotFound => {
                write!(f, "cannot start the server's keeper process: {cause}; is /proc mounted?")
            }
            SpawnError::Keeper(cause) => write!(f, "cannot start the server's keeper process: {cause}"),
        }
    }
}

impl std::error::Error for SpawnError {}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_that_exists_but_is_not_found_lacks_its_interpreter() {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("server");
        for (content, expected) in [
            ("#! /opt/gone/python3 -u\nimport os\n", "needs the interpreter \"/opt/gone/python3\""),
            ("#!/bin/sh\r\nexit\r\n", "Windows line endings"),
            ("\x7fELF", "dynamic loader"),
        ] {
            fs::write(&script, content).unwrap();
            let message = SpawnError::from_exec(script.clone(), io::ErrorKind::NotFound.into()).to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
