// Carries out a plan with the official TypeScript client, and prints what it saw. See `clients.rs`.
const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

async function visit(plan, target) {
  const client = new Client(
    { name: "interop", version: "1.0.0" },
    {
      capabilities: { elicitation: { form: {} } },
      versionNegotiation: { mode: plan.stateless ? "auto" : "legacy" },
    },
  );
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: plan.form }));
  await client.connect(
    typeof target === "string"
      ? new StreamableHTTPClientTransport(new URL(target))
      : new StdioClientTransport({ command: target[0], args: target.slice(1), env: process.env }),
  );
  const { tools } = await client.listTools();
  const results = [];
  for (const [name, args] of plan.calls) {
    results.push(await client.callTool({ name, arguments: args }));
  }
  const revision = client.getNegotiatedProtocolVersion();
  await client.close();
  return { revision, tools: tools.map((tool) => tool.name), results };
}

async function main() {
  const plan = JSON.parse(process.argv[2]);
  const visits = [];
  for (const target of plan.targets) {
    visits.push(await visit(plan, target));
  }
  console.log(JSON.stringify(visits));
}

main();
