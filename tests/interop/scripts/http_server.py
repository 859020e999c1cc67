"""A one-tool server on PORT, for any Python SDK from 1.9 on. The argument names the transport."""

import importlib
import os
import sys
from importlib.metadata import version


def shout(text: str) -> str:
    return text.upper()


address = {"host": "127.0.0.1", "port": int(os.environ["PORT"])}
if version("mcp").startswith("1."):
    server, options = importlib.import_module("mcp.server.fastmcp").FastMCP("shouter", **address), {}
else:
    server, options = importlib.import_module("mcp.server.mcpserver").MCPServer("shouter"), address
server.add_tool(shout)
server.run(sys.argv[1], **options)
