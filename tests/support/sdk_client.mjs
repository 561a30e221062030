// Usage: sdk_client.mjs sdk|client NFLTRCTL PROMPT
// Runs one agent through an official MCP client library, and prints what it saw as JSON.
import process from "node:process";

const [library, command, prompt] = process.argv.slice(2);
const isStateless = library === "client";
const { Client } = await import(
  isStateless ? "@modelcontextprotocol/client" : "@modelcontextprotocol/sdk/client/index.js"
);
const { StdioClientTransport } = await import(
  isStateless ? "@modelcontextprotocol/client/stdio" : "@modelcontextprotocol/sdk/client/stdio.js"
);

const transport = new StdioClientTransport({ command, args: ["mcp"], env: process.env });
const options = isStateless ? { versionNegotiation: { mode: "auto" } } : {};
const client = new Client({ name: "test", version: "1" }, options);

// The older library tells only its transport which revision was agreed.
let version;
transport.setProtocolVersion = (agreed) => (version = agreed);
await client.connect(transport);
version ??= client.getNegotiatedProtocolVersion();

const { tools } = await client.listTools();
const spawned = await client.callTool({ name: "spawn_agent", arguments: { prompt } });
const waited = await client.callTool({ name: "wait_for_agents", arguments: {} });
const refused = await client.callTool({ name: "spawn_agent", arguments: {} });
await client.close();

process.stdout.write(JSON.stringify({ version, tools, spawned, waited, refused }));
