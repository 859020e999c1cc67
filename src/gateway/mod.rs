//! The MCP server side: one client, whatever its door.
