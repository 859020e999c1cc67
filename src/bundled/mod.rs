//! The MCP servers that we ship, on one small serving loop. They know nothing of the daemon.

pub mod host;
mod serve;
mod tool;
