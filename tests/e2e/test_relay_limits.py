"""The relay keeps the limits of docs/relay.md against greedy and broken clients."""

import os
import selectors
import signal
import socket
import ssl
import time
from contextlib import contextmanager

import pytest

from support import http2
from support.fleet import TIMEOUT, wait_until
from support.footprint import KIB, MIB, allow_many_descriptors, descriptors, forgo_quarantine, memory
from support.http2 import DATA, END_STREAM, HEADERS, PING, RST_STREAM, RawClient, frame, message
from support.wire import enrol, refusal, relay_pb


TOO_MUCH = ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED")
LIST = "/nfltr.presence.v1.Presence/List"
# More than the strangers that an address may have.
CROWD = AT_ONCE = 2500
CANCEL = (8).to_bytes(4, "big")


@pytest.fixture
def relay(bare_fleet, found):
    allow_many_descriptors()
    # As long a queue as a socket unit has.
    bare_fleet.relay["relay"].sockets[1].listen(4096)
    return forgo_quarantine(bare_fleet.relay, "relay")


@pytest.fixture
def raw(bare_fleet, keep):
    return lambda key=None, **options: keep(RawClient(bare_fleet.port, key, **options))


@contextmanager
def memory_cap(relay, size):
    before = memory(relay)
    yield
    print(f"The relay grew by {(memory(relay) - before) / MIB:.1f} MiB.")
    assert memory(relay) - before < size


def is_closed(connection):
    connection.setblocking(False)
    try:
        return connection.recv(1) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True


def repeat(chunk, size=64 * MIB):
    batch = chunk * (64 * KIB // len(chunk) + 1)
    return [batch] * (size // len(batch))


def endless_headers(peer):
    field = http2.hpack({"x": "y" * 100})
    yield frame(HEADERS, 1001, http2.hpack(http2.request_fields("Connect")))
    yield from repeat(frame(http2.CONTINUATION, 1001, field))


def amplified_headers(peer):
    """One field enters the table, and each byte after that repeats it."""
    entry = b"\x40" + http2.hpack_string("nfltr-target") + http2.hpack_string("x" * 4000)
    block = http2.hpack(http2.request_fields("Dial")) + entry + b"\xbe" * 10000
    yield frame(HEADERS, 1001, block, http2.END_HEADERS)


def rapid_resets(peer):
    for _ in range(2000):
        yield b"".join(peer.call("Connect") + frame(RST_STREAM, peer.stream, CANCEL) for _ in range(100))


def endless_calls(peer):
    for _ in range(2000):
        yield b"".join(peer.call("Connect") for _ in range(100))


FLOODS = {
    "pings": lambda peer: repeat(frame(PING, 0, bytes(8))),
    "settings": lambda peer: repeat(frame(http2.SETTINGS)),
    "priorities": lambda peer: (frame(http2.PRIORITY, n, bytes(5)) for n in range(3, 9000, 2)),
    **{each.__name__: each for each in (endless_headers, amplified_headers, rapid_resets, endless_calls)},
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_ends_its_connection_and_takes_little_memory(relay, owner, join, raw, flood):
    key = join("node").key
    with memory_cap(relay, 24 * MIB):
        for peer in raw(), raw(key).connect():
            assert peer.is_cut_off_by(FLOODS[flood](peer))
    assert owner.invite("next")


def test_a_stranger_gets_few_bytes_and_few_guesses_and_locks_nobody_out(relay, owner, client, raw):
    def wrong_keys(peer, n):
        return [peer.call("Connect") for _ in range(n)]

    def wrong_tickets(peer, n):
        request = relay_pb.RedeemRequest(ticket=bytes(32), key_hash=bytes(32))
        return [peer.call("Redeem") + message(peer.stream, request, END_STREAM) for _ in range(n)]

    def filler(peer, n):
        return [frame(0xFF, 0, bytes(KIB))] * n

    for frames, allowed, too_many in (wrong_keys, 64, 65), (wrong_tickets, 8, 9), (filler, 48, 96):
        for n in allowed, too_many:
            peer = raw(os.urandom(32))
            # Calls are served after the record that brought them, so the ping that follows has its own.
            assert peer.is_cut_off_by(frames(peer, n)) == (n == too_many), (frames.__name__, n)

    newcomer = client()
    assert newcomer.redeem(owner.invite("node")).name == "node"
    newcomer.connect()


def test_slow_handshakes_make_way_for_machines_and_end_after_ten_seconds(
    bare_fleet, relay, owner, join, keep
):
    def dawdle(source):
        slow = keep(socket.create_connection(("127.0.0.1", bare_fleet.port), TIMEOUT, (source, 0)))
        slow.send(b"\x16\x03\x01\x3f\xff\x01")
        return slow

    early, n_descriptors = join("early"), descriptors(relay)
    with memory_cap(relay, 320 * MIB):
        started, neighbour = time.monotonic(), dawdle("127.0.0.2")
        crowd = [dawdle("127.0.0.1") for _ in range(2100)]
        join("late")
        assert descriptors(relay) <= n_descriptors + 2048 + 2
        assert is_closed(crowd[0])
        assert not is_closed(neighbour) or time.monotonic() - started >= 10

    wait_until(lambda: is_closed(crowd[-1]) and is_closed(neighbour), timeout=20)
    early.session.send(heartbeat={})
    early.session.expect("heartbeat")


def test_a_client_that_has_left_the_queue_gets_no_handshake(bare_fleet, relay, owner, keep):
    hello = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        RawClient.context.wrap_bio(ssl.MemoryBIO(), hello).do_handshake()

    relay.process.send_signal(signal.SIGSTOP)
    os.waitpid(relay.process.pid, os.WUNTRACED)
    gone = keep(socket.create_connection(("127.0.0.1", bare_fleet.port), TIMEOUT))
    gone.sendall(hello.read())
    gone.shutdown(socket.SHUT_WR)
    relay.process.send_signal(signal.SIGCONT)
    with pytest.raises(ConnectionResetError):
        gone.recv(1)


def test_a_machine_has_256_connections_and_256_calls(relay, owner, join, client, raw):
    (key,) = enrol(relay, "acme", 1)
    peers = [raw(key).connect() for _ in range(256)]
    assert refusal(client(key).present)[:2] == TOO_MUCH
    assert "node0" in owner.present()

    for peer in peers[1:]:
        peer.close()
    wait_until(lambda: owner.present() == {})
    peers[0].send(*(peers[0].call("Connect") for _ in range(255)))
    peers[0].sync()
    wait_until(lambda: descriptors(relay) < 50)
    assert client(key).present() == {}
    peers[0].send(peers[0].call("Connect"))
    peers[0].sync()
    assert refusal(client(key).present)[:2] == TOO_MUCH


def test_stalled_streams_cost_an_account_no_more_than_its_share(relay, found, join, raw):
    keys, (hub_key,) = enrol(relay, "greedy", 250), enrol(relay, "greedy", 1, "hub")
    neighbour = found("neighbour")
    node, data = join("node", inviter=neighbour), os.urandom(256 * KIB)
    held = neighbour.dial("node")
    held.send(data=data)

    for key in keys:
        raw(key).connect()
    hub, resets = raw(hub_key), []
    with memory_cap(relay, 400 * MIB):
        for n in range(3 * len(keys)):
            hub.send(hub.call("Dial", target=f"node{n // 3}"), frame(DATA, hub.stream, bytes(16 * KIB)) * 32)
            hub.send(frame(PING, 0, bytes(8)))
            for kind, _, stream, _ in hub.frames():
                resets += [stream] * (kind == RST_STREAM)
                if kind == PING:
                    break

    # Of 375 MiB that nobody has accepted, the oldest has gone, and the neighbour's older stream has not.
    assert 750 - 512 <= len(resets) <= 750 - 200 and resets[:3] == [1, 3, 5]
    assert node.accept().read(len(data)) == data


def test_an_accounts_backlog_on_many_connections_delays_no_other_account(relay, found, raw):
    key = enrol(relay, "greedy", 5000)[0]
    polite = [raw(each).connect() for each in enrol(relay, "polite", 8)]
    peers = [raw(key) for _ in range(64)]
    for peer in peers:
        peer.connect()

    for peer in peers:
        peer.sync()
    # The relay finds all the work at once, with the polite machines' spread through it.
    relay.process.send_signal(signal.SIGSTOP)
    os.waitpid(relay.process.pid, os.WUNTRACED)
    for n, peer in enumerate(peers):
        peer.send(*(peer.call(LIST) + message(peer.stream, relay_pb.Empty(), END_STREAM) for _ in range(60)))
        if n % 8 == 4:
            polite[n // 8].send(message(1, relay_pb.SessionRequest(heartbeat={})))
    with selectors.DefaultSelector() as selector:
        for peer in polite + peers:
            selector.register(peer.socket, selectors.EVENT_READ, peer)
        relay.process.send_signal(signal.SIGCONT)
        # epoll keeps the order of arrival.
        order = []
        while not set(polite) <= set(order):
            for ready, _ in selector.select(TIMEOUT):
                order.append(selector.unregister(ready.fileobj).data)
    assert max(map(order.index, polite)) < 40


def open_session(port, key):
    """A coroutine that yields each socket that it waits to read, and returns the one that is welcomed."""
    start = http2.headers(1, http2.request_fields("Connect", key))
    while True:
        plain = socket.create_connection(("127.0.0.1", port), TIMEOUT)
        plain.setblocking(False)
        secured = RawClient.context.wrap_socket(plain, do_handshake_on_connect=False)
        request = http2.PREFACE + frame(http2.SETTINGS) + start + http2.hello(1)
        while True:
            try:
                if request:
                    request = request[secured.send(request) :]
                if b"acme" in (answer := secured.recv(4096)):
                    return secured
                if not answer:
                    break
            except ssl.SSLWantReadError:
                yield secured
            except OSError:
                break
        secured.close()


def test_a_whole_account_behind_one_address_connects_at_once(bare_fleet, relay, owner, client, keep):
    keys = enrol(relay, "acme", CROWD)
    selector = keep(selectors.DefaultSelector())

    def advance(session):
        try:
            selector.register(next(session), selectors.EVENT_READ, session)
        except StopIteration as welcomed:
            keep(welcomed.value)

    with memory_cap(relay, CROWD * 160 * KIB):
        while keys or selector.get_map():
            # This one process plays every machine. With more under way it would be too slow for all of them.
            while keys and len(selector.get_map()) < AT_ONCE:
                advance(open_session(bare_fleet.port, keys.pop()))
            assert (events := selector.select(TIMEOUT))
            for ready, _ in events:
                advance(selector.unregister(ready.fileobj).data)
        assert len(client(owner.key).present()) == CROWD
