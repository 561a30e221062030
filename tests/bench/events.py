"""How soon events reach a waiting reader, and how many. It needs no root."""

import contextlib
import itertools
import json
import statistics
import time
from pathlib import Path
from types import SimpleNamespace

from bench import report
from bench.local import relay
from support.mailboxes import Webhook
from support.mcp import Session

POSTS, LINES, SMALL, LARGE = 50, 20_000, 100, 64 * 1024


def add_hook(fleet, made):
    hook = SimpleNamespace(id=made["hook_id"], url=made["url"], mailbox=None)
    return Webhook(fleet, hook, made["auth"], Path(made["secret_file"]).read_text())


def post_to_event(hook, size, begin, finish):
    """The sender keeps its connection."""
    statuses, times = hook.post_many(itertools.repeat(b"x" * size)), []
    for _ in range(POSTS):
        waiting = begin()
        time.sleep(0.02)
        started = time.perf_counter()
        assert next(statuses) == 200 and finish(waiting) == size
        times.append(time.perf_counter() - started)
    return [statistics.median(times[i :: report.ROUNDS]) * 1e3 for i in range(report.ROUNDS)]


def lines_a_second(start, take):
    def one_round(name):
        started, n_events = time.perf_counter(), 0
        start(name, f"seq {LINES}")
        while n_events <= LINES:
            n_events += len(take()["events"])
        return LINES / (time.perf_counter() - started)

    return [one_round(f"m{n}") for n in range(report.ROUNDS)]


def measure():
    with relay() as fleet, contextlib.closing(Session(fleet.hub)) as session:
        hub = fleet.hub
        fleet.add_node(AllowMonitors="yes")

        def read_by_mcp(request):
            (page,) = session.finish(request)["events"]
            seq = page["seq"]
            while page["next_offset"]:
                page = session.call("get_event", seq=seq, offset=page["next_offset"])
            return page["total_bytes"]

        def read_by_cli(process):
            return len(json.loads(process.communicate()[0])["events"][0]["text"])

        by_mcp = add_hook(fleet, session.call("create_hook", name="a"))
        by_cli = add_hook(fleet, hub.json("hook", "add", "a"))
        results = {
            f"From a post of {size:,} bytes to its event, ms": (
                post_to_event(by_mcp, size, session.begin_wait, read_by_mcp),
                post_to_event(by_cli, size, lambda: hub.popen("--json", "wait"), read_by_cli),
            )
            for size in (SMALL, LARGE)
        }
        results["A monitor's lines a second"] = (
            lines_a_second(
                lambda name, command: session.call("start_monitor", name=name, command=command),
                lambda: session.call("wait_for_agents"),
            ),
            lines_a_second(
                lambda name, command: hub.ctl("monitor", "start", name, command), lambda: hub.json("wait")
            ),
        )
        return results


def table(results):
    lines = [
        (name, *(report.spread(each, f",.{int(min(each) < 100)}f") for each in figures))
        for name, figures in results.items()
    ]
    return report.markdown(["", "MCP", "`nfltrctl wait`"], lines)
