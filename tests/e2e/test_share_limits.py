"""What the visitors of shares can take of a relay and of a machine."""

import os
import socket
import ssl
from types import SimpleNamespace

import pytest

from support import http2, wire
from support.fleet import TIMEOUT, wait_until
from support.footprint import KIB, MIB
from support.shares import Site, metric, persist, start_request

(share_pb,) = wire.generate("share")


@pytest.fixture
def mute(fleet, keep):
    """Gives a function that shares a socket which accepts nothing, and returns a visitor and the socket."""
    fleet.relay["relay"].sockets[1].listen(4096)

    def mute(*options, machine=fleet.hub):
        listener, path = keep(socket.socket(socket.AF_UNIX)), fleet.directory / os.urandom(4).hex()
        listener.bind(str(path))
        listener.listen(2048)
        listener.settimeout(TIMEOUT)
        return persist(fleet, machine, SimpleNamespace(port=f"unix:{path}"), *options), listener

    return mute


def pass_through(visitor, n, keep):
    outgoing = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        visitor.context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=visitor.host).do_handshake()
    hello = outgoing.read()
    for _ in range(n):
        plain = keep(socket.create_connection(("127.0.0.1", visitor.port), TIMEOUT))
        plain.sendall(hello)
    return plain


def stay(fleet, visitor, n, keep):
    """Opens connections that are let in, and have no open request."""
    clients = [keep(http2.RawClient(fleet.port)) for _ in range(n)]
    for client in clients:
        client.send(start_request(client, visitor, {":method": "OPTIONS", ":path": "*"}))
        assert b"not one that a share takes" in client.expect(http2.DATA, 1)[3]
    return clients


def ask(client, visitor, n):
    for _ in range(n // 64):
        client.send(*(start_request(client, visitor, {}) for _ in range(64)))
        client.sync()


def upload(client, visitor, size):
    """Returns the streams that have been cut meanwhile."""
    cut = []
    client.send(start_request(client, visitor, {":method": "PUT"}, 0))
    for frames in b"", http2.frame(http2.DATA, client.stream, bytes(16 * KIB)) * (size // (16 * KIB)):
        client.send(frames, http2.frame(http2.PING, 0, bytes(8)))
        for kind, _, stream, _ in client.frames():
            cut += [stream] * (kind in (http2.RST_STREAM, http2.HEADERS))
            if kind == http2.PING:
                break
    return cut


def n_open(fleet):
    return metric(fleet.relay, "relay_share_visits_open")


def neighbour_of(fleet, keep):
    return persist(fleet, fleet.add_owner("neighbour", "neighbour"), keep(Site()))


def test_an_account_has_only_so_many_requests(fleet, mute, keep):
    machines = fleet.hub, fleet.add_hub("second")
    for n in range(8):
        client = keep(http2.RawClient(fleet.port))
        ask(client, mute(machine=machines[n % 2])[0], 1024)

    other = persist(fleet, fleet.hub, keep(Site()))
    assert (n_open(fleet), other("/").status, neighbour_of(fleet, keep)("/").status) == (8192, 503, 200)
    client.close()
    wait_until(lambda: other("/").status == 200)


def test_an_accounts_connections_include_passages_and_those_of_ended_shares(fleet, mute, keep):
    machines, ended = (fleet.hub, fleet.add_hub("second")), mute()[0]
    clients = stay(fleet, ended, 10, keep)
    fleet.hub.ctl("shares", "--remove", ended.url)

    for n in range(8):
        for client in clients:
            client.send(start_request(client, ended, {}))
            assert client.expect(http2.DATA, client.stream)[3].startswith(b"No share is here.")
        visitor = mute("--passthrough", machine=machines[n % 2])[0]
        pass_through(visitor, 1024, keep)
        wait_until(lambda n=n: n_open(fleet) >= min(1024 * (n + 1), 8192 - 10))
    wait_until(lambda: metric(fleet.relay, "relay_share_refusals_total") == 8 * len(clients) + 10)

    other = persist(fleet, fleet.hub, keep(Site()))
    assert (other("/").status, neighbour_of(fleet, keep)("/").status) == (503, 200)


def test_a_stalled_passage_is_cut_when_its_account_has_no_memory_left(fleet, mute, keep):
    passed, listener = mute("--passthrough")
    visitor, server = pass_through(passed, 1, keep), keep(listener.accept()[0])
    server.settimeout(0.5)
    with pytest.raises(TimeoutError):
        for _ in range(100):
            server.sendall(bytes(MIB))

    client, uploaded = keep(http2.RawClient(fleet.port)), mute()[0]
    assert any(upload(client, uploaded, 4 * MIB) for _ in range(100))
    with pytest.raises(ConnectionResetError):
        while visitor.recv(MIB):
            continue


def test_visitors_leave_a_machine_most_of_its_descriptors(fleet, mute, keep):
    daemon = fleet.hub["hub"]
    daemon.command = ["prlimit", "--nofile=256", *daemon.command]
    daemon.restart()
    visitor, client = mute()[0], keep(http2.RawClient(fleet.port))

    ask(client, visitor, 320)
    wait_until(lambda: n_open(fleet) == 64)
    assert visitor("/").status == 503 and fleet.hub.json("shares")["shares"][0]["visits"] == 64


def test_an_account_has_only_so_many_shares(fleet, keep):
    def offer(client):
        offer = share_pb.Offer(secret=os.urandom(32), lifetime_ms=60_000)
        client.send(client.call("/nfltr.share.v1.Shares/Serve"), http2.message(client.stream, offer))
        return not client.expect(http2.HEADERS, client.stream)[1] & http2.END_STREAM

    keys = wire.enrol(fleet.relay["relay"], "greedy", 9)
    clients = [keep(http2.RawClient(fleet.port, key)) for key in keys]
    assert [sum(offer(client) for _ in range(32)) for client in clients] == [32] * 8 + [0]
    assert persist(fleet, fleet.hub, keep(Site()))("/").status == 200
