"""The same operations through the command line, D-Bus and MCP, and their times at two sizes."""

import contextlib
import ctypes
import os
import statistics
import subprocess
import sys
import time
from types import SimpleNamespace

from bench import local, report, timing
from support import mcp

COLUMNS = "CLI", "D-Bus", "MCP"
SAMPLES_MIN, SAMPLES_MAX, SECONDS_PER_CELL = 3, 25, 0.3
# A session holds it, and the other two interfaces only look at it.
HUB_ID = "watched"
MANAGER = b"/xyz/nfltr/Hub1", b"xyz.nfltr.Hub1.Manager"


class Cli:
    def __init__(self, hub):
        self.hub = hub

    def __call__(self, *arguments, stdin=b"", machine=None):
        machine = machine or self.hub
        command = [machine.build_dir / "nfltrctl", *arguments]
        return subprocess.run(
            command, input=stdin, stdout=subprocess.PIPE, env=machine.environment, check=True
        ).stdout

    def run(self, prompt, *options):
        """Gives the size of the answer."""
        return len(self("spawn", "--wait", *options, "-", stdin=prompt.encode()))


class Bus(timing.Bus):
    def __init__(self, hub):
        self.hub = hub
        super().__init__({"bus": hub["hub"].socket_path})

    @contextlib.contextmanager
    def method(self, path, interface, *call):
        reply = ctypes.c_void_p()
        name, *arguments = call
        self.sd_bus(
            "call_method",
            self.bus,
            self.OBJECT[0],
            path,
            interface,
            name,
            None,
            ctypes.byref(reply),
            *arguments,
        )
        yield reply
        self.library.sd_bus_message_unref(reply)

    def ask(self, *call):
        """The reply is not parsed, since Python would take longer than the hub."""
        with self.method(*call):
            pass

    def look(self, method, arguments=b"{}"):
        self.ask(f"/xyz/nfltr/Hub1/hub/{HUB_ID}".encode(), self.OBJECT[2], method, b"s", arguments)

    def overview(self, n_rows):
        self.ask(*MANAGER, b"Overview", b"uuuu", 0, n_rows, 0, n_rows)

    def read(self, agent, *call):
        """Gives the size of the bytes that a method of the agent returns."""
        data, size = ctypes.c_void_p(), ctypes.c_size_t()
        with self.method(*agent_object(agent), *call) as reply:
            self.sd_bus("message_read_array", reply, ord("y"), ctypes.byref(data), ctypes.byref(size))
        return size.value

    def run(self, prompt):
        agent = self.call("spawn_agent", {"prompt": prompt})["agent_id"]
        (completion,) = self.call("wait_for_agents", {"agent_ids": [agent]})["completions"]
        assert completion["state"] == "completed", completion
        size = self.read(agent, b"ReadAnswer", b"u", 0) if completion["next_offset"] else 0
        self.acknowledge(completion["seq"])
        return size or completion["answer_bytes"]


def agent_object(agent):
    return f"/xyz/nfltr/Hub1/agent/{agent}".encode(), b"xyz.nfltr.Hub1.Agent"


class Mcp(mcp.Session):
    def __init__(self, hub):
        super().__init__(hub, "--hub-id", HUB_ID)

    def call(self, tool, **arguments):
        result = self.reply(self.begin(tool, **arguments))["result"]
        assert not result["isError"], result
        return result["structuredContent"]

    def read_part(self, agent, part, offset=0):
        while offset is not None:
            page = self.call("get_result", agent_id=agent, part=part, offset=offset)
            offset = page["next_offset"]
        return page["total_bytes"]

    def run(self, prompt, **arguments):
        agent = self.spawn(prompt, **arguments)
        (completion,) = self.wait(agent_ids=[agent])
        assert completion["state"] == "completed", completion
        if completion["next_offset"]:
            self.read_part(agent, "answer", completion["next_offset"])
        return completion["answer_bytes"]


@contextlib.contextmanager
def clients(hub):
    with contextlib.closing(Bus(hub)) as bus, contextlib.closing(Mcp(hub)) as session:
        yield SimpleNamespace(cli=Cli(hub), bus=bus, mcp=session)


def through(cli=None, bus=None, session=None):
    return {name: call for name, call in zip(COLUMNS, (cli, bus, session)) if call}


def runs(c, prompt, answer_size=0):
    def run(client):
        assert client.run(prompt) == answer_size

    return through(lambda: run(c.cli), lambda: run(c.bus), lambda: run(c.mcp))


def sample(fleet, call):
    """A call that gives a float has timed itself, in seconds. A daemon that it starts is counted whole."""

    def cpu():
        daemons = [each for machine in fleet.machines for each in machine.daemons.values()]
        return {each.process.pid: local.cpu_seconds(each.process) for each in daemons}

    before, started = cpu(), time.perf_counter()
    own = call()
    seconds = own if isinstance(own, float) else time.perf_counter() - started
    return {"ms": 1e3 * seconds, "cpu_ms": 1e3 * sum(now - before.get(pid, 0) for pid, now in cpu().items())}


def time_pair(fleets, calls):
    """Takes turns between the two sizes, so that a change in load reaches both. Gives the rounds of each."""
    pairs, deadline = [], time.monotonic() + SECONDS_PER_CELL
    while len(pairs) < SAMPLES_MIN or (len(pairs) < SAMPLES_MAX and time.monotonic() < deadline):
        pairs.append([sample(*each) for each in zip(fleets, calls)])

    n = min(len(pairs), report.ROUNDS)
    return {
        figure: [[report.median(side[i::n], figure) for i in range(n)] for side in zip(*pairs)]
        for figure in ("ms", "cpu_ms")
    }


@contextlib.contextmanager
def pinned(fleets):
    """Where the hub and its caller run would otherwise decide the time of a short call."""
    allowed = os.sched_getaffinity(0)
    for pid in 0, *(fleet.hub["hub"].process.pid for fleet in fleets):
        os.sched_setaffinity(pid, [min(allowed)])
    yield
    os.sched_setaffinity(0, allowed)


def compare(scenes, pins=False):
    """A scene takes a fleet and a size, and yields each operation's calls by interface."""
    results, only = {}, os.environ.get("NFLTR_BENCH_ONLY", "")
    for title, (scene, size) in scenes.items():
        if only not in title:
            continue
        print(f"Measuring {title}", file=sys.stderr)
        with contextlib.ExitStack() as stack:
            fleets = [stack.enter_context(local.relay()) for _ in range(2)]
            small, large = (stack.enter_context(scene(*each)) for each in zip(fleets, (size, 10 * size)))
            if pins:
                stack.enter_context(pinned(fleets))
            results[f"{size:,} → {10 * size:,} {title}"] = {
                name: {way: time_pair(fleets, (call, large[name][way])) for way, call in calls.items()}
                for name, calls in small.items()
            }
    return results


def ratios(results):
    return {
        (title, name, way): report.Ratio.of(*reversed(figures["ms"]))
        for title, operations in results.items()
        for name, ways in operations.items()
        for way, figures in ways.items()
    }


def change(sides):
    return " → ".join(f"{x:,.{(x < 1) + (x < 100)}f}" for x in map(statistics.median, sides))


def table(results):
    lines, grown = [], ratios(results)
    for title, operations in results.items():
        lines.append([f"**{title}**", *[""] * (len(COLUMNS) + 1)])
        for name, ways in operations.items():
            times = {way: f"{change(ways[way]['ms'])}, {grown[title, name, way]:.1f}" for way in ways}
            cpu = change(ways.get("D-Bus", next(iter(ways.values())))["cpu_ms"])
            lines.append([name, *(times.get(way, "") for way in COLUMNS), cpu])
    return report.markdown(["ms", *COLUMNS, "Daemons' CPU"], lines)
