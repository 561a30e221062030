"""A machine of the fleet that breaks the channel's rules loses its channel, and costs its peer little."""

import grpc
import pytest

from support.channel import Channel, HungUp, certified, self_signed
from support.fleet import wait_until
from support.footprint import KIB, MIB, forgo_quarantine, memory
from support.wire import channel_pb, identity_of


@pytest.fixture
def stolen(fleet, hub, client):
    """Gives the relay client and the certificate of a machine that has joined in this role."""

    def steal(role):
        daemon = (fleet.add_hub if role == "hub" else fleet.add_node)("stolen")[role]
        daemon.stop()
        identity = identity_of(daemon)
        return client(identity.relay_key), certified(identity)

    return steal


@pytest.fixture
def victims(hub, node):
    """Both must stay small, and go on serving."""
    daemons = [forgo_quarantine(hub, "hub"), forgo_quarantine(node, "node")]
    hub.run("true", "--machine", "node")
    before = [memory(each) for each in daemons]
    yield
    assert hub.run("echo fine", "--machine", "node")["text"] == "fine\n"
    growth = [memory(each) - peak for each, peak in zip(daemons, before)]
    assert max(growth) < 160 * MIB, growth


def assert_hangs_up(channel):
    with pytest.raises((HungUp, grpc.RpcError)) as ending:
        while True:
            channel.receive()
    assert ending.type is HungUp or ending.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED


def framed(payload, size=None):
    return (len(payload) if size is None else size).to_bytes(5, "big") + payload


def field(number, payload):
    """A length-delimited field, with its length padded to four bytes."""
    size = len(payload)
    return (
        bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14 & 127 | 128, size >> 21])
        + payload
    )


BAD_MESSAGES = {
    "past the size limit": lambda: framed(b"", 8 * MIB + 1),
    "compressed": lambda: b"\1\0\0\0\0",
    "not a message": lambda: framed(b"\xff" * KIB),
    "groups nested a million deep": lambda: framed(b"\x0b" * MIB),
    "four million empty parts": lambda: framed(field(11, b"\x1a\0" * 4000000)),
}


def test_a_bad_message_ends_the_channel_at_a_node(victims, stolen):
    thief, pem = stolen("hub")
    for make in BAD_MESSAGES.values():
        channel = Channel(thief.dial("node"), pem)
        channel.drive(channel.tls.write, make())
        assert_hangs_up(channel)


def test_a_bad_message_ends_the_channel_at_a_hub(victims, stolen):
    thief, pem = stolen("node")
    thief.connect()
    for make in BAD_MESSAGES.values():
        channel = Channel(thief.accept(), pem, answers=True)
        assert channel.receive().HasField("reconcile")
        channel.drive(channel.tls.write, make())
        assert_hangs_up(channel)


def test_a_stranger_gets_4_kib_and_15_seconds(victims, stolen):
    thief, _ = stolen("node")
    silent, idle = thief.dial("owner"), Channel(thief.dial("owner"), self_signed("nobody", "node"))
    wordy = Channel(thief.dial("owner"), self_signed("nobody", "node"))

    wordy.drive(wordy.tls.write, framed(b"", 4 * KIB + 1))
    assert_hangs_up(wordy)
    assert not silent.call.done()
    assert_hangs_up(idle)
    wait_until(silent.call.done, timeout=10)


def test_a_hub_that_asks_and_never_reads_is_dropped(victims, stolen, node):
    thief, pem = stolen("hub")
    channel = Channel(thief.dial("node"), pem)
    # The answer repeats the id.
    question = channel_pb.Message(stop={"turn": {"turn_id": "x" * MIB}}).SerializeToString()
    channel.send({"reconcile": {}})
    for _ in range(100):
        channel.drive(channel.tls.write, framed(question))
    wait_until(lambda: "has stopped reading" in node["node"].log())
