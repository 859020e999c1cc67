//! The MCP servers that we ship.
