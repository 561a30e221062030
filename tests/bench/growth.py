"""What one operation costs with ten times the nodes, agents, turns or hub ids. It needs no root."""

import contextlib
import math
import time

from bench import interfaces, played, report
from bench.interfaces import HUB_ID, through
from support import wire
from support.fleet import wait_until

AGENTS_PER_HUB_ID, PATIENCE = 20, 120
SPAWN, WAIT, SHOW, HUB_START, NODE_START = "Spawn to result", "Wait", "Show", "Hub's start", "Node's start"
# Ten times what the goal is for.
STORM = "nodes at once"
NUMBERS = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?) "
RANDOM_ID = "lower(hex(randomblob(16)))"


def start(daemon, await_it):
    """The time includes the Python that stands in for a socket unit."""
    daemon.stop()
    started = time.perf_counter()
    daemon.start()
    await_it()
    return time.perf_counter() - started


def operations(c, hub, node=None):
    cli, bus, mcp = c.cli, c.bus, c.mcp
    mcp.run("true")
    agent = mcp.agents()[0]["agent_id"]
    calls = {
        WAIT: through(
            lambda: cli("--json", "wait", "--timeout", "0"),
            lambda: bus.look(b"WaitForAgents", b'{"timeout_ms": 0}'),
            lambda: mcp.wait(timeout_ms=0),
        ),
        SHOW: through(
            lambda: cli("show", agent), lambda: bus.ask(*interfaces.agent_object(agent), b"Show", b"")
        ),
        "List": through(
            lambda: cli("list", "--hub-id", HUB_ID), lambda: bus.look(b"ListAgents"), mcp.agents
        ),
        "Nodes": through(
            lambda: cli("nodes"), lambda: bus.look(b"ListNodes"), lambda: mcp.call("list_nodes")
        ),
        "Status, or 20 rows of `top`": through(lambda: cli("status"), lambda: bus.overview(20)),
        SPAWN: interfaces.runs(c, "true"),
    }
    if node:
        calls["Node's status"] = through(lambda: cli("status", machine=node))
        calls[NODE_START] = through(lambda: start(node["node"], lambda: cli("status", machine=node)))
    return {**calls, HUB_START: through(lambda: start(hub["hub"], lambda: cli("--json", "nodes")))}


@contextlib.contextmanager
def many_nodes(fleet, n):
    slots, waits = n * played.OFFER["max_agents"], []

    def await_fleet(**figures):
        def has_them():
            started, now = time.perf_counter(), bus.call("wait_for_agents", {"timeout_ms": 0})["fleet"]
            waits.append(time.perf_counter() - started)
            return figures.items() <= now.items()

        waits.clear()
        with contextlib.closing(interfaces.Bus(fleet.hub)) as bus:
            wait_until(has_them, PATIENCE)

    def start_with_queue():
        """Every slot is taken, and a turn for each node is queued. Only those run afterwards."""
        for _ in range((slots + n - fleet.hub.json("top")["agents_running"]) // 100):
            c.mcp.call("spawn_agents", prompts=[played.HOLD] * 100)
        wait_until(lambda: fleet.hub.json("top")["agents_running"] == slots)
        return start(fleet.hub["hub"], lambda: await_fleet(node_max_agents=slots, connected_workers=n))

    def slowest_call():
        start_with_queue()
        return max(waits[1:])

    with played.nodes(fleet, n), interfaces.clients(fleet.hub) as c:
        await_fleet(node_max_agents=slots)
        calls = operations(c, fleet.hub)
        del calls[HUB_START]
        yield {
            **calls,
            f"{HUB_START}, until the queue runs": through(bus=start_with_queue),
            "The slowest call in such a start": through(bus=slowest_call),
        }


@contextlib.contextmanager
def running_agents(fleet, n):
    node = fleet.add_node(MaxAgents=n + 1)
    with interfaces.clients(fleet.hub) as c:
        for _ in range(n // 20):
            c.mcp.call("spawn_agents", prompts=["exec sleep infinity"] * 20)
        wait_until(lambda: fleet.hub.json("top")["agents_running"] == n)
        yield operations(c, fleet.hub, node)


def fill(daemon, name, n, *statements):
    daemon.stop()
    for statement in statements:
        wire.query(daemon.state, NUMBERS + statement, n, name=name)
    daemon.start().machine.ctl("status")


@contextlib.contextmanager
def past_turns(fleet, n):
    """Each leaves a request id at the hub and a row in the ledger. A tenth have a workspace still."""
    node, agent = fleet.add_node(), "printf('a%012x', n)"
    fill(
        fleet.hub["hub"],
        "hub",
        n,
        f"INSERT INTO requests SELECT 'cli', {RANDOM_ID}, {agent}, randomblob(32), "
        "unixepoch() * 1000000, 0, 0 FROM numbers",
    )
    fill(
        node["node"],
        "ledger",
        n,
        f"INSERT INTO turns SELECT {RANDOM_ID} AS id, {agent}, hex(zeroblob(32)), 'cli', 1, 1, 1, "
        "hex(zeroblob(16)), 0, 0, 0, 0, 0, 0 FROM numbers ORDER BY id",
        f"INSERT INTO berths SELECT {agent}, 0, 0, 0, '', '', '', '', 0, 4096, 0, n, '' "
        "FROM numbers WHERE n % 10 = 0",
    )
    fleet.hub.await_node("node")
    with interfaces.clients(fleet.hub) as c:
        yield operations(c, fleet.hub, node)


@contextlib.contextmanager
def many_hub_ids(fleet, n):
    """Each has settled agents, which are copies of a real one."""
    fleet.add_node()
    real = fleet.hub.run("echo done")["agent_id"]
    hub_id, agent, turn = (
        f"'project-' || ((n - 1) / {AGENTS_PER_HUB_ID})",
        f"printf('{real[:-8]}%08x', n)",
        "printf('%032x', n)",
    )

    time_in_a_day = "created - n * 7919 % 86400 * 1000000"

    def copy(table, **changed):
        columns = wire.query(fleet.hub["hub"].state, f"PRAGMA table_info({table})", name="hub")
        values = ", ".join(changed.get(name, name) for _, name, *_ in columns)
        return f"INSERT OR IGNORE INTO {table} SELECT {values} FROM numbers, (SELECT * FROM {table} LIMIT 1)"

    fleet.hub["hub"].stop()
    fill(
        fleet.hub["hub"],
        "hub",
        n * AGENTS_PER_HUB_ID,
        copy("hubs", id=hub_id, last_seq=str(AGENTS_PER_HUB_ID)),
        copy("agents", id=agent, hub_id=hub_id),
        copy("requests", hub_id=hub_id, id=turn, agent_id=agent),
        copy("turns", id=turn, agent_id=agent, created=time_in_a_day, last_activity=time_in_a_day),
        copy("completions", turn_id=turn, seq=f"1 + n % {AGENTS_PER_HUB_ID}"),
    )
    fleet.hub.await_node("node")
    with interfaces.clients(fleet.hub) as c:
        yield operations(c, fleet.hub)


SCENES = {
    "nodes": (many_nodes, 100),
    STORM: (many_nodes, 1000),
    "agents running on a node": (running_agents, 20),
    "turns behind": (past_turns, 10_000),
    f"hub ids of {AGENTS_PER_HUB_ID} agents": (many_hub_ids, 100),
}


def measure():
    return interfaces.compare(SCENES, pins=True)


def goals(results):
    """The worst of the operations other than lists, and the worst start."""

    def goal(name, chosen):
        grown = [
            ratio.median
            for (title, each, _), ratio in ratios(results).items()
            if each.startswith(chosen) and STORM not in title
        ]
        return report.Goal(name, 1 / max(grown, default=math.inf), 0.5)

    return [
        goal(
            "Spawn, wait, show, status, to a tenth of the fleet",
            (SPAWN, WAIT, SHOW, "Status", "Node's status"),
        ),
        goal("A daemon's start, to a tenth of the fleet", (HUB_START, NODE_START)),
    ]


ratios, table = interfaces.ratios, interfaces.table
