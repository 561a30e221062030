"""Hubs and nodes come back after every failure that dialling can mend, and stop on the others."""

import os
import time
from contextlib import ExitStack, closing

import pytest

from support import http2, wire
from support.fleet import Gate, wait_until, worker_pids
from support.footprint import KIB, MIB, descriptors, forgo_quarantine, memory
from support.http2 import DATA, END_STREAM, GRPC_OK, MockRelay, event, frame, headers
from support.proxies import Link, reroute

WELCOME = headers(1, GRPC_OK) + event(welcome={"name": "node"})


def status(code, name=None, text="Refused.", http="200"):
    fields = {**GRPC_OK, ":status": http, "grpc-status": str(code), "grpc-message": text}
    return headers(1, {**fields, "nfltr-error": name} if name else fields, END_STREAM)


def page(code):
    return headers(1, {":status": str(code)}) + frame(DATA, 1, b"<html>UNAUTHENTICATED</html>", END_STREAM)


def flood(chunk, n):
    return lambda peer: peer.is_cut_off_by([WELCOME, *[chunk] * n])


@pytest.fixture
def via(fleet):
    """Gives a function that makes a daemon dial a Link or a MockRelay."""
    with ExitStack() as stack:

        def via(machine, name, way):
            reroute(machine, name, stack.enter_context(closing(way)).port)
            return way

        yield via


@pytest.fixture
def mock(fleet, via):
    return lambda machine, name, answers: via(machine, name, MockRelay(fleet.relay["relay"].state, answers))


def await_attempts(relay, n):
    wait_until(lambda: len(relay.arrivals) >= n)
    return [later - earlier for earlier, later in zip(relay.arrivals, relay.arrivals[1:n])]


def test_a_proxys_error_pages_are_named_and_tried_again_with_growing_pauses(node, mock):
    codes = 401, 403, 404, 429, 502, 503
    pauses = await_attempts(mock(node, "node", map(page, codes)), len(codes) + 1)

    assert all(pause >= 0.025 * 2**n for n, pause in enumerate(pauses)), pauses
    for code in codes:
        assert f"answers with HTTP {code}. Trying again." in node["node"].log()


BROKEN = {
    "words": [
        status(16, text="UNAUTHENTICATED"),
        status(9, text="SESSION_REPLACED"),
        status(16, "UNAUTHENTICATED", http="401"),
        status(7, "PERMISSION_DENIED"),
        status(16, "FROM_A_NEWER_RELAY"),
        status(0),
    ],
    "garbage": [
        b"HTTP/1.1 400 Bad Request\r\n\r\n",
        headers(1, GRPC_OK) + event(heartbeat={}),
        WELCOME + frame(DATA, 1, b"\0\0\0\0\3\xff\xff\xff"),
        WELCOME + frame(DATA, 1, b"\0\xff\xff\xff\xff"),
        WELCOME + frame(http2.RST_STREAM, 1, bytes(4)),
        frame(http2.GOAWAY, 0, bytes(8)),
    ],
    "floods": [
        flood(frame(http2.PING, 0, bytes(8)) * 1000, 4000),
        flood(frame(http2.SETTINGS) * 1000, 4000),
        headers(1, {**GRPC_OK, **{f"x{n}": "" for n in range(1000)}}),
        frame(http2.HEADERS, 1, http2.hpack(GRPC_OK)) + frame(http2.CONTINUATION, 1) * 1000,
        WELCOME + event(incoming={"call": 1}) * 20000 + frame(DATA, 1, b"\1" * 5),
    ],
}


@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_relay_neither_stops_nor_swells_a_hub_or_node(fleet, node, mock, kind):
    machines = {"hub": fleet.hub, "node": node}
    for name, machine in machines.items():
        forgo_quarantine(machine, name)
        machine.ctl("status", status=None)
    before = {name: memory(machine[name]) for name, machine in machines.items()}
    relays = [mock(machine, name, BROKEN[kind]) for name, machine in machines.items()]

    for relay, (name, machine) in zip(relays, machines.items()):
        await_attempts(relay, len(BROKEN[kind]) + 1)
        assert "silent for too long" not in machine[name].log()
        assert memory(machine[name]) - before[name] < 48 * MIB


@pytest.mark.parametrize(
    "name, remedy",
    [
        ("UNAUTHENTICATED", "Join again with a new token."),
        ("VERSION_REFUSED", "Upgrade nfltr."),
        ("SESSION_REPLACED", "If this machine is a clone"),
    ],
)
def test_a_fatal_error_stops_the_dialling_and_names_the_remedy(fleet, node, mock, name, remedy):
    refusing = mock(node, "node", [status(9, name)])
    wait_until(lambda: remedy in node.ctl("status", status=None).stdout)

    # The hub's five attempts take longer than the node's second would have.
    await_attempts(mock(fleet.hub, "hub", [page(502)] * 4), 5)
    assert len(refusing.arrivals) == 1


def test_a_draining_relays_hint_is_honoured(node, mock):
    trailers = headers(1, {"grpc-status": "14", "nfltr-error": "RELAY_DRAINING"}, END_STREAM)
    relay = mock(node, "node", [WELCOME + event(retry_after_ms=1000) + trailers])
    assert await_attempts(relay, 2)[0] >= 1


def test_an_attempt_that_gets_no_answer_is_repeated(node, mock):
    relay = mock(node, "node", [])
    wait_until(lambda: relay.arrivals)
    wait_until(lambda: len(relay.arrivals) > 1, timeout=15)


def test_a_node_whose_connection_dies_silently_is_back_before_it_is_lost(fleet, hub, node, via):
    link, gate = via(node, "node", Link(fleet.port)), fleet.gate()
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")

    link.freeze()
    gate.open()
    wait_until(lambda: link.n_connections == 2, timeout=22)
    # The relay still holds the dead connection, and will for half a minute.
    wait_until(lambda: "done" in hub.ctl("logs", agent).stdout, timeout=10)
    assert [(each["state"], each["text"]) for each in hub.wait(agent)] == [("completed", "done\n")]
    assert gate.runs() == 1


@pytest.mark.parametrize("name, rates", [("hub", (20 * KIB, None)), ("node", (None, 20 * KIB))])
def test_a_slow_link_is_not_cut_while_bulk_data_holds_up_the_heartbeats(fleet, hub, node, via, name, rates):
    hub.configure("hub", LostAfterSec=15)
    hub["hub"].restart()
    link = via({"hub": hub, "node": node}[name], name, Link(fleet.port, rates))
    hub.run("true")

    started, prompt = time.monotonic(), f"echo whole; exit\n{os.urandom(200 * KIB).hex()}"
    assert hub.json("spawn", "--wait", "-", stdin=prompt, timeout=90)["text"] == "whole\n"
    assert time.monotonic() - started > 18, "the link was too fast to prove anything"
    assert link.n_connections == 1


def test_thirty_reconnects_in_one_turn_leave_nothing_behind(fleet, hub, node, via):
    # A session that lasts a second resets the back-off.
    link, gate = via(node, "node", Link(fleet.port, max_age=1.2)), fleet.gate()
    daemons = [forgo_quarantine(*each) for each in ((fleet.relay, "relay"), (hub, "hub"), (node, "node"))]
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")
    workers = worker_pids(node.directory)

    def footprints_after(n):
        goal = link.n_connections + n
        wait_until(lambda: link.n_connections >= goal, timeout=10 * n)
        return [(descriptors(each), memory(each, "RssAnon")) for each in daemons]

    for before, after in zip(footprints_after(5), footprints_after(25)):
        # A connection may be half made at either moment.
        assert after[0] <= before[0] + 3 and after[1] <= before[1] + 768 * KIB, (before, after)
    assert worker_pids(node.directory) == workers

    gate.open()
    assert [(each["state"], each["text"]) for each in hub.wait(agent)] == [("completed", "done\n")]
    assert (hub.wait(), gate.runs()) == ([], 1)


def test_a_node_that_waits_for_its_dial_behind_silent_ones_is_not_lost(bare_fleet):
    at_once, patience, lost_after = 128, 2, 5
    fleet = bare_fleet
    fleet.start_relay()
    hub = fleet.hub = fleet.add_owner(LostAfterSec=lost_after)
    # The relay names nodes in the order in which they joined.
    keys = wire.enrol(fleet.relay["relay"], "default", 3 * at_once)
    wait_until(lambda: hub.json("status")["hub"]["connected"])
    fleet.add_node("zulu")
    gate = Gate(fleet.shared / "gate")
    hub.spawn(gate.script)
    wait_until(gate.runs)

    hub["hub"].stop()
    with closing(http2.RawClient(fleet.port)) as silent:
        for silent.key in keys:
            silent.connect()
        gate.open()
        started = time.monotonic()
        hub["hub"].start()

        assert [each["state"] for each in hub.wait()] == ["completed"]
        assert time.monotonic() - started >= 3 * patience > lost_after
        # They gave up their places long before that.
        assert "did not answer in time" not in hub["hub"].log()
