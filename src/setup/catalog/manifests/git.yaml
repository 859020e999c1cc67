manifest_version: 1
name: git
description: Inspect and change Git repositories
source: https://github.com/modelcontextprotocol/servers/tree/main/src/git
transport:
  type: stdio
  command: uvx
  args: ["mcp-server-git@2026.10.19"]
