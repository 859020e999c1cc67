//! Defences against what a server says and does.
