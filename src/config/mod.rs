//! From the config file and `.env` to one typed [`Config`]. Knows nothing of the running daemon.

mod diagnostic;
mod paths;
mod server;
mod settings;

use std::path::PathBuf;
use std::sync::Arc;

pub use diagnostic::{Diagnostic, Position, Severity};
pub use paths::{Instance, Paths, PathsError, with_socket_path};
pub use server::*;
pub use settings::*;

/// Everything that one reading of the config file and `.env` gave.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// The file that was read. It need not exist.
    pub file: PathBuf,
    /// In file order. While the file has no entry, this holds [`Entry::stand_in`] alone.
    pub servers: Vec<Entry>,
    pub settings: Settings,
    /// Every error and warning, those of the entries included, in file order.
    pub diagnostics: Vec<Diagnostic>,
    /// Values of credential-named settings and variables, to be redacted wherever they appear.
    pub secrets: Vec<String>,
}

impl Config {
    pub fn server(&self, name: &str) -> Option<&Entry> {
        self.servers.iter().find(|entry| entry.name == name)
    }
}

/// One key of `mcp_servers`.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    /// Ready to show, each with its position. Compare `state` to learn whether a server changed.
    pub warnings: Vec<String>,
    /// Known for most entries, even disabled and invalid ones.
    pub transport: Option<TransportKind>,
    pub state: EntryState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EntryState {
    Enabled(Arc<ServerConfig>),
    Disabled,
    /// Why, with the position and the remedy.
    Invalid(String),
}

impl Entry {
    /// The bundled `host` server, which runs while no other is configured.
    pub fn stand_in() -> Self {
        let server = ServerConfig { transport: Transport::Bundled(Bundled::Host), ..ServerConfig::default() };
        Self::enabled(Bundled::Host.name(), server)
    }

    pub fn enabled(name: &str, server: ServerConfig) -> Self {
        Self {
            name: name.to_owned(),
            warnings: Vec::new(),
            transport: Some(server.transport.kind()),
            state: EntryState::Enabled(Arc::new(server)),
        }
    }

    /// The server's settings, if it is to run.
    pub fn config(&self) -> Option<&Arc<ServerConfig>> {
        match &self.state {
            EntryState::Enabled(server) => Some(server),
            EntryState::Disabled | EntryState::Invalid(_) => None,
        }
    }
}
