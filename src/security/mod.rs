//! Defences against what a server says and does.

pub mod environment;
