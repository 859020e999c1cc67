//! Remote servers: Streamable HTTP in every revision, and the HTTP+SSE transport that came before.
//!
//! Each message is a POST on a thread of its own, which reads the answer and reports to the inbox.

mod connection;
mod crew;
mod events;
mod exchange;
mod listen;
mod refusal;
mod remote;

pub use remote::Remote;
