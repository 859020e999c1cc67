//! Files to one typed `Config`, with positions.
