//! The MCP servers that we ship, on one small serving loop. They know nothing of the daemon.

#[cfg(feature = "bridge")]
pub mod bridge;
pub mod host;
mod serve;
mod tool;
