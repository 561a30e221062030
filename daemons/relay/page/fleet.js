// The live view: totals, agents, results and nodes.

import { byId, make, prose, setText, showRows } from "./dom.js";

const PREVIEW_SIZE = 240;
const PREVIEW_LINES = 4;

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const moment = new Intl.DateTimeFormat([], {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});

/** A plus says that some cost was not reported. @param {Usage} usage */
function formatCost({ cost_usd: dollars, cost_unreported: isPartial }) {
  if (dollars === 0 && isPartial) return "unknown";
  if (dollars > 0 && dollars < 0.01 && !isPartial) return "<$0.01";
  return `$${dollars.toFixed(2)}${isPartial ? "+" : ""}`;
}

/** @param {string | null} title @param {string} status @param {(string | null | false)[]} facts */
function makeRow(title, status, facts) {
  return make(
    "li",
    "",
    make("div", "row", make("h3", "quote", prose(title)), make("span", `status ${status}`, status)),
    make("p", "faint", prose(facts.filter(Boolean).join(" · "))),
  );
}

/** @param {Agent} agent */
function makeAgent(agent) {
  const { usage } = agent;
  const facts = [agent.machine, agent.agent_id, usage.cost_usd > 0 && formatCost(usage)];
  const row = makeRow(agent.prompt_summary ?? agent.agent_id, agent.status, facts);

  if (agent.progress) row.append(make("p", "progress quote", prose(agent.progress)));
  return row;
}

/** @param {Result} result */
function makeResult(result) {
  const facts = [moment.format(Date.parse(result.ended)), result.agent_id, result.reason];
  const row = makeRow(result.prompt_summary ?? result.agent_id, result.state, facts);
  const text = result.text?.trimEnd() ?? "";
  const answer = make("p", "quote", prose(text));
  const rest =
    result.truncated &&
    make("p", "faint", "For the rest: ", make("code", "", `nfltrctl result ${result.agent_id}`));

  if (result.error) row.append(make("p", "notice bad quote", prose(result.error)));
  if (text.length > PREVIEW_SIZE || text.split("\n").length > PREVIEW_LINES || rest)
    row.append(make("details", "", make("summary", "", "Answer"), answer, rest));
  else if (text) row.append(answer);
  return row;
}

/** @param {Machine} node */
function makeNode(node) {
  return makeRow(node.machine, node.state, [`${node.running_agents} of ${node.max_agents} slots in use`]);
}

/** @template T @param {string} id @param {T[]} items @param {number} total @param {(item: T) => HTMLElement} makeItem */
function showList(id, items, total, makeItem) {
  showRows(byId(id), items, makeItem);
  byId(`no-${id}`).hidden = items.length > 0;
  setText(byId(`more-${id}`), total > items.length ? `And ${total - items.length} more.` : "");
}

/** @param {Snapshot} snapshot */
export function showFleet(snapshot) {
  const atWork = snapshot.agents.filter(({ status }) => status === "running" || status === "pending");

  setText(byId("running"), String(snapshot.agents_running));
  setText(byId("tokens"), compact.format(snapshot.usage.tokens));
  setText(byId("cost"), formatCost(snapshot.usage));
  showList("agents", atWork, snapshot.agents_running + snapshot.agents_pending, makeAgent);
  showList("results", snapshot.results, 0, makeResult);
  showList("nodes", snapshot.nodes, snapshot.nodes_known, makeNode);
}
