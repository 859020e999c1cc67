//! Why Hermes's data could not be read.

use std::fmt;
use std::path::PathBuf;

use rusqlite::ErrorCode;

use crate::config::Diagnostic;

#[derive(Debug)]
pub enum ReadError {
    NoDatabase(PathBuf),
    Database { path: PathBuf, cause: rusqlite::Error },
    File(Diagnostic),
    NotJsonObject { path: PathBuf, cause: serde_json::Error },
    NoConversation(String),
    NoMessage(String),
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            ReadError::NoDatabase(path) => write!(
                f,
                "{} does not exist: run Hermes Agent once, or set HERMES_HOME to the folder that it uses",
                path.display()
            ),
            ReadError::Database { path, cause } => {
                let path = path.display();
                match cause.sqlite_error_code() {
                    Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                        write!(f, "{path} is locked by another program; try again in a moment")
                    }
                    Some(ErrorCode::NotADatabase) => {
                        write!(f, "{path} is not an SQLite database; check HERMES_HOME")
                    }
                    Some(ErrorCode::DatabaseCorrupt) => {
                        write!(f, "{path} is damaged ({cause}); restore it from a backup")
                    }
                    Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                        write!(f, "cannot open {path}; run the bridge as the user that Hermes Agent runs as")
                    }
                    Some(ErrorCode::Unknown) | None => write!(
                        f,
                        "{path} has an unfamiliar layout ({}); the bridge reads that of Hermes Agent 0.19",
                        without_sql(cause)
                    ),
                    Some(_) => write!(f, "cannot read {path}: {cause}"),
                }
            }
            ReadError::File(diagnostic) => diagnostic.fmt(f),
            ReadError::NotJsonObject { path, cause } => {
                write!(
                    f,
                    "{} is not a JSON object ({cause}); restart Hermes's gateway to rewrite it",
                    path.display()
                )
            }
            ReadError::NoConversation(key) => write!(f, "Conversation not found: {key:.200}"),
            ReadError::NoMessage(id) => write!(f, "Message not found: {id:.200}"),
        }
    }
}

fn without_sql(cause: &rusqlite::Error) -> String {
    match cause {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        other => other.to_string(),
    }
}

impl std::error::Error for ReadError {}
