//! hermesd runs each configured MCP server once, keeps it alive, and serves the tools of all of
//! them to any number of clients. `docs/architecture.md` is the map of this crate.
//!
//! The crate is the programs' shared code, not a library: only their entry points are public.

#[cfg(feature = "bridge")]
pub use bundled::bridge::main as bridge_main;

mod api;
mod bundled;
mod config;
mod control;
mod coordinator;
mod ctl;
mod daemon;
mod dispatch;
mod gateway;
mod log;
mod model;
mod net;
mod oauth;
mod process;
mod protocol;
mod registry;
mod sampling;
mod security;
mod setup;
mod store;
mod sys;
mod text;
mod upstream;
