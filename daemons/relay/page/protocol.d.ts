// What docs/device-protocol.md describes, as far as the page uses it.

type Bytes = Uint8Array<ArrayBuffer>;
type Mode = "off" | "view" | "approve" | "all";

interface KeyPair {
  privateKey: CryptoKey;
  publicKey: Bytes;
}

/** What a browser keeps of its pairing. */
interface Device {
  id: string;
  name: string;
  hub: string;
  keys: KeyPair;
  identity: Bytes;
  secret: Bytes;
  passkey: Bytes | null;
}

interface Failure {
  code: string;
  message: string;
}

type PairingMessage =
  | { type: "code"; code: string }
  | { type: "paired"; device: string; secret: string; hub: string }
  | { type: "refused"; error: Failure };

interface Usage {
  tokens: number;
  cost_usd: number;
  cost_unreported: boolean;
}

interface Machine {
  machine: string;
  state: string;
  running_agents: number;
  max_agents: number;
}

interface Agent {
  agent_id: string;
  hub_id: string;
  status: string;
  reason: string | null;
  machine: string | null;
  prompt_summary: string | null;
  progress: string | null;
  usage: Usage;
}

interface Result {
  agent_id: string;
  prompt_summary: string | null;
  state: string;
  reason: string | null;
  error: string | null;
  ended: string;
  text: string | null;
  truncated: boolean;
}

interface Petition {
  id: string;
  digest: string;
  kind: "question" | "grant" | "command";
  hub_id: string;
  text: string | null;
  machine: string | null;
  agent_id: string | null;
  tool: string | null;
  reason: string | null;
  expires: string | null;
}

interface Snapshot {
  mode: Mode;
  hub_ids: string[];
  usage: Usage;
  nodes_known: number;
  nodes_connected: number;
  nodes: Machine[];
  agents_running: number;
  agents_pending: number;
  agents_ended: number;
  agents: Agent[];
  results: Result[];
  petitions_open: number;
  petitions: Petition[];
}

type SessionMessage = { session: string; n: number; time: number } & (
  | { type: "welcome"; epoch_key: string }
  | { type: "reply"; to: number; error: Failure | null }
  | ({ type: "snapshot" } & Snapshot)
);

type Order =
  | { type: "answer"; petition: string; digest: string; text: string }
  | { type: "approve" | "deny"; petition: string; digest: string }
  | { type: "instruct"; hub_id: string; text: string };
