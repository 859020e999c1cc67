//! One MCP server, kept alive.

mod transport;
