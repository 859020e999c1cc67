//! A server's process tree, under its keeper.
