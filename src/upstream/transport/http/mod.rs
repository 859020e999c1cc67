//! Remote servers: Streamable HTTP in every revision, and the HTTP+SSE transport that came before.
//!
//! Each message is a POST on a thread of its own, which reads the answer and reports to the inbox.

mod connection;
mod events;
mod exchange;
mod listen;
mod refusal;
mod remote;
mod threads;

pub use remote::Remote;
