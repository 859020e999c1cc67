//! What `hermesctl` asks of the daemon, on either socket.

pub mod tools;
