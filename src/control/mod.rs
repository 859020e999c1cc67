//! The control API on its Unix socket.
