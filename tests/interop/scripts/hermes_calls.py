"""Calls one MCP tool as Hermes Agent does for its model, and prints what the model would get."""

import json
import sys

from tools.mcp_tool import discover_mcp_tools, shutdown_mcp_servers
from tools.registry import registry


def main(name: str, arguments: str) -> None:
    try:
        known = discover_mcp_tools()
        if name not in known:
            sys.exit(f"{name} is not among {known}")
        print(registry.dispatch(name, json.loads(arguments)))
    finally:
        shutdown_mcp_servers()


if __name__ == "__main__":
    main(*sys.argv[1:])
