import { proxyActivities } from "@temporalio/workflow";

const { runTrue } = proxyActivities({ startToCloseTimeout: "30s", retry: { maximumAttempts: 1 } });

export const job = () => runTrue();
