"""Carries out a plan with the official Python client, and prints what it saw. See `clients.rs`."""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult


async def visit(plan: dict[str, Any], target: str | list[str]) -> dict[str, Any]:
    async def answer(context: object, params: object) -> ElicitResult:
        return ElicitResult(action="accept", content=plan["form"])

    server: str | StdioServerParameters
    if isinstance(target, str):
        server = target
    else:
        server = StdioServerParameters(command=target[0], args=target[1:], env=dict(os.environ))
    mode = "auto" if plan["stateless"] else "legacy"
    async with Client(server, mode=mode, elicitation_callback=answer) as client:
        listing = await client.list_tools()
        results = [await client.call_tool(name, arguments) for name, arguments in plan["calls"]]
        return {
            "revision": client.protocol_version,
            "tools": [tool.name for tool in listing.tools],
            "results": [result.model_dump(mode="json", by_alias=True) for result in results],
        }


async def main() -> None:
    plan = json.loads(sys.argv[1])
    print(json.dumps([await visit(plan, target) for target in plan["targets"]]))


asyncio.run(main())
