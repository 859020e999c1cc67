"""Has Hermes Agent call the `whoami` tool of its server `api`, logging in first if told to."""

import contextlib
import sys

from tools import mcp_oauth, mcp_tool
from tools.registry import registry

with mcp_oauth.force_interactive_oauth() if "--login" in sys.argv else contextlib.nullcontext():
    mcp_tool.discover_mcp_tools()
    print(registry.dispatch("mcp__api__whoami", {}))
mcp_tool.shutdown_mcp_servers()
