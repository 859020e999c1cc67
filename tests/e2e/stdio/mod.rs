//! Stdio servers: protocol, lifecycle, processes, registry, breaker and reload.

mod fixture;
