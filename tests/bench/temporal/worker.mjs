import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { DefaultLogger, Runtime, Worker } from "@temporalio/worker";

Runtime.install({ logger: new DefaultLogger("WARN") });
const worker = await Worker.create({
  taskQueue: "bench",
  workflowBundle: { codePath: "bundle.js" },
  activities: { runTrue: () => promisify(execFile)("/bin/true") },
  maxConcurrentWorkflowTaskPolls: 16,
  maxConcurrentActivityTaskPolls: 16,
});
await worker.run();
