manifest_version: 1
name: memory
description: A knowledge graph that lasts between conversations
source: https://github.com/modelcontextprotocol/servers/tree/main/src/memory
transport:
  type: stdio
  command: npx
  args: ["-y", "@modelcontextprotocol/server-memory@2026.8.31"]
  env:
    # Left to itself it writes inside npx's cache, which gets cleaned.
    MEMORY_FILE_PATH: "${HERMES_HOME}/mcp-memory.jsonl"
