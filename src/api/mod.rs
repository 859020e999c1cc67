//! What `hermesctl` asks of the daemon, on either socket.
