"""A relay that is told to stop delivers what it has taken, says when to come back, and costs no turn."""

import os
import signal
import time
from contextlib import closing

from support import http2, wire
from support.fleet import wait_until
from support.footprint import KIB
from support.http2 import DATA, RawClient, frame
from support.wire import refusal, sha256


DRAINING = ("UNAVAILABLE", "RELAY_DRAINING")


def begin_drain(fleet):
    relay = fleet.relay["relay"]
    relay.process.send_signal(signal.SIGTERM)
    wait_until(lambda: "Draining." in relay.log())
    return relay.process


def stall(fleet, callee, caller, data):
    """Makes the relay hold bytes for a reader that has no window. Returns that reader."""
    sender, reader = RawClient(fleet.port, caller.key), RawClient(fleet.port, callee.key, window=0)
    sender.send(sender.call("Dial", target=callee.welcome.name), frame(DATA, 1, data))
    reader.send(reader.call("Accept", call=callee.session.expect("incoming").call))
    reader.expect(http2.HEADERS, 1)
    return closing(sender), closing(reader)


def test_held_bytes_arrive_before_sessions_end_with_a_hint(bare_fleet, owner, join):
    node, data = join("node"), os.urandom(16 * KIB)
    hub = owner.connect()
    hub.expect("arrived")
    sending, reading = stall(bare_fleet, node, owner, data)
    with sending, reading as reader:
        started, process = time.monotonic(), begin_drain(bare_fleet)
        assert refusal(owner.present)[:2] == DRAINING
        assert "disconnected" not in bare_fleet.relay["relay"].log() or time.monotonic() - started >= 3
        hub.send(heartbeat={})

        reader.send(frame(http2.WINDOW_UPDATE, 1, len(data).to_bytes(4, "big")))
        assert reader.expect(DATA, 1)[3] == data
        # The hub hears neither an answer nor a departure, so it blames no node.
        for session in hub, node.session:
            assert session.receive().retry_after_ms == 201
            assert session.ending()[:2] == DRAINING
    assert process.wait(10) == 0


def test_a_reader_that_never_reads_cannot_keep_the_relay_running(bare_fleet, owner, join):
    node = join("node")
    sending, reading = stall(bare_fleet, node, owner, b"stuck")
    with sending, reading:
        assert begin_drain(bare_fleet).wait(10) == 0
    assert node.session.ending()[:2] == DRAINING


def test_every_write_that_the_relay_has_taken_is_stored_and_answered(bare_fleet, owner):
    def invite(name):
        request = wire.relay_pb.InviteRequest(
            ticket_hash=sha256(name.encode()), name=name, role="ROLE_NODE", ttl_seconds=600
        )
        return owner.start(
            lambda *arguments, **options: owner.connection.unary_unary(*arguments, **options).future,
            "Invite",
            request.SerializeToString(),
        )

    calls = {f"n{n}": invite(f"n{n}") for n in range(200)}
    calls["n0"].result()
    assert begin_drain(bare_fleet).wait(10) == 0

    answered = {name for name, call in calls.items() if not call.exception()}
    assert wire.invited_names(bare_fleet) == answered


def test_restarts_of_the_relay_lose_no_node_and_no_completion(bare_fleet):
    bare_fleet.start_relay()
    hub = bare_fleet.hub = bare_fleet.add_owner(LostAfterSec="5s")
    node, gate, relay = bare_fleet.add_node(), bare_fleet.gate(), bare_fleet.relay["relay"]
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")

    for n in range(1, 4):
        wait_until(lambda: relay.log().count("has connected") == 2 * n)
        if n == 3:
            gate.open()
        assert relay.stop() == 0
        relay.start()

    assert [(each["state"], each["text"]) for each in hub.wait(agent)] == [("completed", "done\n")]
    assert (hub.wait(), gate.runs()) == ([], 1)
    assert node["node"].log().count("Not connected. The relay is stopping. Trying again.") == 3
