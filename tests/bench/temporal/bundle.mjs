// Bundling ahead, as Temporal advises for production, keeps webpack out of the worker's memory.
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { bundleWorkflowCode } from "@temporalio/worker";

writeFileSync("bundle.js", (await bundleWorkflowCode({ workflowsPath: resolve("workflow.mjs") })).code);
