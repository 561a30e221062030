"""An agent that floods, a spool that is forged, and an attack on the worker harm one turn only."""

import hashlib
import json
import shlex
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from support import wire
from support.fleet import wait_until, worker_pids
from support.footprint import MIB, memory
from support.proxies import Link, reroute
from support.trees import size_below

(pb,) = wire.generate("worker")
# How far each daemon's peak memory may rise. The hub holds an answer twice while it hands it over.
GROWTH_MAX = {"node": 16 * MIB, "hub": 64 * MIB}
RESULT = shlex.quote(json.dumps({"type": "result", "subtype": "success", "result": "Done."}))


@pytest.fixture(autouse=True)
def no_quarantine(monkeypatch):
    """AddressSanitizer would hold on to 256 MiB that the daemons have freed."""
    monkeypatch.setenv("ASAN_OPTIONS", ":quarantine_size_mb=1", prepend=":")


@pytest.fixture
def node(fleet):
    return fleet.add_node(Harness=["shell", "claude-code"], **fleet.fake_claude())


@pytest.fixture
def hub(fleet, node):
    """A neighbour's turn runs through each test, and must notice nothing."""
    hub, gate, daemons = fleet.hub, fleet.gate("neighbour"), (node["node"], fleet.hub["hub"])
    neighbour = hub.spawn(gate.script)
    hub.await_log(neighbour, "started")
    before = [memory(each) for each in daemons]
    yield hub

    growth = {each.name: memory(each) - peak for each, peak in zip(daemons, before)}
    print("Growth of peak memory:", growth)
    assert all(growth[name] < limit for name, limit in GROWTH_MAX.items()), growth
    gate.open()
    assert [(each["agent_id"], each["text"]) for each in hub.wait("--all")] == [(neighbour, "done\n")]
    assert hub.ctl("logs", neighbour).stdout == "started\ndone\n"
    wait_until(lambda: not worker_pids(node.directory))


def test_an_endless_answer_fails_its_turn(hub):
    completion = hub.run("yes", status=1)
    assert (completion["reason"], len(completion["partial_answer"])) == ("output_too_large", 16 * MIB)


@pytest.mark.parametrize(
    "flood, enough",
    [("yes >&2", 64 * MIB), ("while :; do printf a; printf b >&2; done", MIB // 8)],
    ids=["log", "tiny events"],
)
def test_turns_come_and_go_during_an_endless_flood_and_it_can_be_stopped(hub, node, flood, enough):
    agent = hub.spawn(flood)
    wait_until(lambda: size_below(node["node"].state / "spool") > enough)

    # Each answer queues behind the channel's windows. Tiny events there take a sanitized hub 6 s of CPU.
    assert hub.json("spawn", "--wait", "echo meanwhile", timeout=150)["text"] == "meanwhile\n"
    hub.ctl("stop", agent, timeout=150)
    assert hub.json("wait", agent, status=None, timeout=150)["completions"][0]["reason"] == "stopped"


@pytest.fixture
def small_socket_buffers():
    """In the tests' own network namespace. Loopback's would hold more than a channel's window."""
    settings = {each: each.read_text() for each in Path("/proc/sys/net/ipv4").glob("tcp_[rw]mem")}
    for each in settings:
        each.write_text("4096 32768 32768")
    yield
    for each, text in settings.items():
        each.write_text(text)


def test_a_result_takes_its_turn_on_a_link_that_a_flood_keeps_full(fleet, node, small_socket_buffers):
    hub = fleet.hub
    with closing(Link(fleet.port, rates=(MIB, None))) as link:
        reroute(node, "node", link.port)
        agent = hub.spawn("while :; do head -c 40000 /dev/zero; sleep 0.01; done >&2")
        wait_until(lambda: size_below(node["node"].state / "spool") > 4 * MIB)

        assert hub.run("echo meanwhile")["text"] == "meanwhile\n"
        # It has overtaken most of the flood, rather than waited for the log's limit.
        assert len(hub.ctl("logs", agent).stdout) < 16 * MIB


def test_a_flood_for_another_hub_does_not_cost_a_result_its_turn(fleet, node, small_socket_buffers):
    slow, fast = fleet.hub, fleet.add_hub("fast")
    floods, result = fleet.gate("floods"), fleet.gate("result")
    with ExitStack() as links:
        for hub, rate in (slow, MIB), (fast, 4 * MIB):
            reroute(hub, "hub", links.enter_context(closing(Link(fleet.port, rates=(None, rate)))).port)
            hub.await_node("node")

        # The node takes turns in this order.
        agents = []
        for hub, size in (fast, "60M"), (slow, "20M"), (slow, "20M"):
            agents.append(hub.spawn(f"{floods.script}; head -c {size} /dev/zero >&2; sleep infinity"))
            wait_until(lambda: floods.runs() == len(agents))
        last = slow.spawn(result.script)
        slow.await_log(last, "started")

        floods.open()
        wait_until(lambda: size_below(node["node"].state / "spool") > 100 * MIB)
        result.open()
        assert slow.wait(last)[0]["text"] == "done\n"
        assert len(fast.ctl("logs", agents[0]).stdout) < 60 * MIB


@pytest.mark.parametrize("harness, stream", [("claude-code", ""), ("shell", ">&2")])
def test_a_line_of_100_mb_is_cut(hub, harness, stream):
    completion = hub.run(f"head -c 100M /dev/zero {stream}; echo; echo {RESULT}", "--flavor", harness)
    assert "Done." in completion["text"]


def frame(event):
    encoded = event.SerializeToString()
    return b"\0" + len(encoded).to_bytes(4, "big") + encoded


def output(number, data, **parts):
    return frame(pb.Event(number=number, output=pb.Output(data=data, **parts)))


def forge(fleet, hub, node, forgery):
    """Appends to the spool of a turn that has written one event. No agent can, so the test does."""
    others = set(node["node"].state.glob("spool/*"))
    agent = hub.spawn(f"echo half; until [ -e {fleet.shared}/forged ]; do sleep 0.05; done")
    hub.await_log(agent, "half")
    (spool,) = (path for path in set(node["node"].state.glob("spool/*")) - others if path.is_file())
    with spool.open("ab") as file:
        file.write(forgery)
    (completion,) = hub.wait(agent)
    return completion


FORGERIES = {
    "garbage": lambda: bytes(range(1, 256)) * 40000,
    "no event": lambda: b"\0\0\0\0\3\xff\xff\xff",
    "a gap": lambda: output(3, b"forged", answer=True),
    "a repeat": lambda: output(1, b"forged", answer=True),
    "a huge length": lambda: b"\0\xff\xff\xff\xff",
    "a huge event": lambda: output(2, bytes(MIB), answer=True),
}


def test_a_damaged_spool_fails_its_turn_and_keeps_what_came_before(fleet, hub, node):
    for name, forgery in FORGERIES.items():
        completion = forge(fleet, hub, node, forgery())
        assert (completion["reason"], completion["partial_answer"]) == ("spool_corrupt", "half\n"), name


@pytest.mark.parametrize("part, reason", [("answer", "spool_corrupt"), ("patch", "node_lost")])
def test_forged_output_past_a_limit_fails_its_turn(fleet, hub, node, part, reason):
    forgery = b"".join(output(number, b"x" * 65536, **{part: True}) for number in range(2, 1100))
    assert forge(fleet, hub, node, forgery)["reason"] == reason


@pytest.mark.parametrize("cost", [float("nan"), float("inf"), -1])
def test_an_absurd_outcome_is_tamed(fleet, hub, node, cost):
    outcome = pb.Outcome(
        state=77,
        reason="no such reason",
        error="\x1b[2J" * 10000,
        usage=pb.Usage(tokens=2**64 - 1, cost_usd=cost),
        edits=pb.Edits(base_commit="--upload-pack=x", commit="../../x", pushed=True),
        disk_bytes=2**64 - 1,
    )
    events = [*(pb.Event(number=n) for n in range(2, 20000)), pb.Event(number=20000, outcome=outcome)]
    completion = forge(fleet, hub, node, b"".join(map(frame, events)))
    (fleet.shared / "forged").touch()

    assert (completion["state"], completion["reason"]) == ("failed", "internal")
    assert len(completion["error"]) <= 2000 and "\x1b" not in completion["error"]
    assert (completion["sha"], completion["branch"], completion["usage"]["cost_usd"]) == (None, None, 0)
    assert hub.run("echo room for more")["text"] == "room for more\n"


def test_a_forged_outcome_leaves_no_worker_and_evicts_no_neighbour(fleet, hub, node):
    neighbour = hub.run("echo kept >file")["agent_id"]
    outcome = pb.Outcome(state=pb.STATE_COMPLETED, disk_bytes=2**63)
    forge(fleet, hub, node, frame(pb.Event(number=2, outcome=outcome)))
    wait_until(lambda: len(worker_pids(node.directory)) == 1)

    hub.run("true")
    hub.ctl("send", neighbour, "cat file")
    assert hub.wait(neighbour)[0]["text"] == "kept\n"


def test_a_large_patch_is_hashed_in_pieces(fleet, hub, node):
    events = [output(number, b"x" * 65536, patch=True) for number in range(2, 1020)]
    events.append(frame(pb.Event(number=1020, outcome=pb.Outcome(edits=pb.Edits()))))
    (patch,) = forge(fleet, hub, node, b"".join(events))["artifacts"]
    (fleet.shared / "forged").touch()
    assert patch["sha256"] == hashlib.sha256(b"x" * 65536 * 1018).hexdigest()


ATTACK = """#!/usr/bin/python3
import ctypes, os, signal
libc = ctypes.CDLL(None)
PTRACE_SEIZE, PIDFD_GETFD = 0x4206, 438

for path in "fd/5", "fd/6", "mem", "environ":
    for flags in os.O_RDONLY, os.O_WRONLY:
        try:
            os.open(f"/proc/1/{path}", flags | os.O_NONBLOCK)
            print("opened", path)
        except PermissionError:
            pass
print(libc.ptrace(PTRACE_SEIZE, 1, 0, 0), libc.syscall(PIDFD_GETFD, os.pidfd_open(1), 5, 0))

# The kernel drops what PID 1 has no handler for. Only a sanitizer installs one for these.
for number in signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE}:
    os.kill(1, number)
    libc.sigqueue(1, number, 0)
"""


def test_an_agent_can_neither_reach_its_workers_descriptors_nor_signal_it(hub):
    completion = hub.run(ATTACK, status=None)
    assert (completion["state"], completion["text"]) == ("completed", "-1 -1\n"), completion
