//! One MCP server, kept alive.
