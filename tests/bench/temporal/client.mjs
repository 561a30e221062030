// Runs a workflow for each line that comes to the port, and answers with its result. A failure ends it.
import { randomUUID } from "node:crypto";
import { createServer } from "node:net";
import { argv } from "node:process";
import { createInterface } from "node:readline";
import { Client, Connection } from "@temporalio/client";

const client = new Client({ connection: await Connection.connect({ address: "127.0.0.1:7233" }) });

createServer({ noDelay: true }, (socket) =>
  createInterface({ input: socket }).on("line", async () => {
    const result = await client.workflow.execute("job", { taskQueue: "bench", workflowId: randomUUID() });
    socket.write(`${JSON.stringify(result)}\n`);
  }),
).listen(Number(argv[2]), "127.0.0.1");
