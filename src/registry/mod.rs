//! Names, filters, toolsets and collisions: pure functions.
