//! The sole writer of the registry and the breaker table.
