"""Whatever freezes, the turn ends within two minutes, and what is merely slow is left alone."""

import contextlib
import fcntl
import os
import re
import signal
import sys
import termios
import time
from pathlib import Path

from support.fleet import Hub, daemons_of, up, wait_until, worker_pids
from support.repos import Repo

PROMISE = 120
HALF_DONE = "echo edited >a.txt; echo half"


class Stage:
    def __init__(self, fleet):
        self.fleet, self.hub = fleet, fleet.hub
        self.origin = Repo.create(fleet.directory / "origin")
        self.origin.commit(**{"a.txt": "one\n"})
        self.in_repo = "--repo", self.origin.url, "--mutates-workspace"

    def node(self, name, *section, **settings):
        allowed = "\n".join([str(self.origin.path), f"[Repository {self.origin.path}]", *section])
        return self.fleet.add_node(name, **settings, ReadWritePaths=self.fleet.shared, AllowRepo=allowed)

    def half_done(self, node, rest="sleep 600"):
        agent = self.hub.spawn(f"{HALF_DONE}; {rest}", "--machine", node.directory.name, *self.in_repo)
        self.hub.await_log(agent, "half")
        return agent

    def completion(self, agent, since, hub=None):
        """It has to come within the promised time."""
        left = max(1, int(since + PROMISE - time.monotonic()))
        reply = (hub or self.hub).json(
            "wait", "--timeout", f"{left}s", agent, status=None, timeout=left + 30
        )
        (completion,) = reply["completions"]
        return completion

    def assert_lost_with_its_work(self, completion):
        assert (completion["state"], completion["reason"]) == ("failed", "node_lost")
        assert completion["partial_answer"] == "half\n"
        assert "+edited" in self.hub.ctl("diff", completion["agent_id"]).stdout


def freeze(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    return time.monotonic()


# Each of these causes its fault, yields, and then checks what came of it.


def frozen_node(stage):
    node = stage.node("node")
    agent = stage.half_done(node)
    since = freeze(node["node"].process.pid)
    yield
    first = stage.completion(agent, since)
    assert (first["reason"], first["superseded"]) == ("node_lost", False)
    assert len(worker_pids(node.directory)) == 1

    node["node"].process.send_signal(signal.SIGCONT)
    (late,) = wait_until(lambda: stage.hub.wait(agent))
    assert (late["state"], late["superseded"], late["partial_answer"]) == ("cancelled", True, "half\n")
    wait_until(lambda: not worker_pids(node.directory))


def frozen_harness(stage):
    node = stage.node("harness")
    agent, since = stage.half_done(node, "kill -STOP $$"), time.monotonic()
    yield
    completion = stage.completion(agent, since)
    stage.assert_lost_with_its_work(completion)
    assert "SIGSTOP" in completion["error"]


def frozen_worker(stage):
    node = stage.node("worker")
    agent = stage.half_done(node)
    since = freeze(*worker_pids(node.directory))
    yield
    stage.assert_lost_with_its_work(stage.completion(agent, since))
    wait_until(lambda: not worker_pids(node.directory))


def frozen_launcher(stage):
    node, gate = stage.node("launcher"), stage.fleet.gate("unlaunched")
    unkillable = stage.half_done(node)
    since = freeze(node["launcher"].process.pid, *worker_pids(node.directory))
    unlaunched = stage.hub.spawn(gate.script, "--machine", "launcher")
    yield
    for agent in unkillable, unlaunched:
        assert stage.completion(agent, since)["reason"] == "node_lost"

    node["launcher"].process.send_signal(signal.SIGCONT)
    assert stage.hub.run("echo thawed", "--machine", "launcher")["text"] == "thawed\n"
    wait_until(lambda: not worker_pids(node.directory))
    assert gate.runs() == 0


def frozen_hub_under_up(stage):
    machine, gate = stage.fleet.machine("up", Hub), stage.fleet.gate("up")
    machine.configure("node", ReadWritePaths=stage.fleet.shared)
    with up(machine, "--harness", "shell", "--allow-all-tools") as process:
        agent, before = machine.spawn(gate.script), daemons_of(process)
        wait_until(gate.runs)
        since = freeze(before["nfltr-hub"])
        gate.open()
        yield
        assert (stage.completion(agent, since, machine)["text"], gate.runs()) == ("done\n", 1)
        assert [name for name, pid in daemons_of(process).items() if pid != before[name]] == ["nfltr-hub"]


def merely_slow(stage):
    """Its turns start first and end last, so they outlast every deadline."""
    gate = stage.fleet.gate("slow")
    wait = f"until [ -e {gate.path} ]; do sleep 1; done"
    stage.node("slow", f"Setup={wait}", Harness=["shell", f"deaf={wait}; echo done"])
    paused = (
        "(until grep -q stopped /proc/$$/status; do sleep 0.1; done; sleep 1; kill -CONT $$) & kill -STOP $$"
    )
    agents = [
        stage.hub.spawn(prompt, "--machine", "slow", *options)
        for prompt, *options in (
            [f"{wait}; echo done"],
            [f"{paused}; {wait}; echo done"],
            ["echo done", *stage.in_repo],
            ["more than a pipe holds " * 50000, "--flavor", "deaf"],
        )
    ]
    yield
    gate.open()
    assert [stage.hub.wait(agent)[0]["text"] for agent in agents] == ["done\n"] * 4


def test_every_freeze_ends_its_turn_within_two_minutes_and_slowness_does_not(fleet):
    """One test, so that the waiting overlaps."""
    stage = Stage(fleet)
    kinds = frozen_node, frozen_harness, frozen_worker, frozen_hub_under_up, frozen_launcher, merely_slow
    cases = [kind(stage) for kind in kinds]
    try:
        for case in reversed(cases):
            next(case)
        for case in cases:
            next(case, None)
    finally:
        for case in cases:
            case.close()
    assert fleet.hub.wait() == []


def n_unread(fifo):
    return int.from_bytes(fcntl.ioctl(fifo, termios.FIONREAD, bytes(4)), sys.byteorder)


def test_a_worker_whose_stop_came_first_runs_no_harness(fleet, hub, node):
    gate = fleet.gate()
    freeze(node["launcher"].process.pid)
    agent = hub.spawn(gate.script)
    (path,) = wait_until(lambda: list(node["node"].state.glob("spool/*.fifo")))
    hub.ctl("stop", agent)
    with path.open("wb", buffering=0) as fifo:
        wait_until(lambda: n_unread(fifo) > 5)
    node["launcher"].process.send_signal(signal.SIGCONT)

    assert (hub.wait(agent)[0]["reason"], gate.runs()) == ("stopped", 0)
    assert "Started the shell harness" not in node["launcher"].log()


def test_a_worker_reads_pings_while_git_is_slow_to_collect_the_edits(fleet):
    stage = Stage(fleet)
    node = stage.node("node")
    stage.half_done(node, "mkfifo .gitignore")
    (path,) = node["node"].state.glob("spool/*.fifo")

    # The child that collects is a copy of the worker, so it passes for one.
    wait_until(lambda: len(worker_pids(node.directory)) == 2)
    with path.open("wb", buffering=0) as fifo:
        for _ in range(2):
            fifo.write(bytes(5))
            wait_until(lambda: n_unread(fifo) == 0)
    assert len(worker_pids(node.directory)) == 2


def test_edits_come_back_although_a_shutdown_signals_the_git_that_collects_them(fleet):
    stage = Stage(fleet)
    node = stage.node("node")
    agent = stage.half_done(node, "mkfifo .gitignore")
    wait_until(lambda: len(worker_pids(node.directory)) == 2)

    (collector,) = (
        pid
        for pid in worker_pids(node.directory)
        if not re.search(r"NSpid:.*\t1\n", Path(f"/proc/{pid}/status").read_text())
    )
    os.kill(collector, signal.SIGSTOP)
    (node["launcher"].state / "agents" / agent / "workspace" / ".gitignore").unlink()
    os.kill(collector, signal.SIGTERM)
    with contextlib.suppress(ProcessLookupError):
        os.kill(collector, signal.SIGCONT)
    (completion,) = fleet.hub.wait(agent)
    assert (completion["state"], completion["artifacts"][0]["kind"]) == ("completed", "patch")
