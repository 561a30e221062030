"""The relay keeps its side of docs/protocol.md, as a stock gRPC client and the real daemons see it."""

import os
import shutil
import socket
import ssl

import grpc
import pytest

from support import wire
from support.certificates import make_authority, public_key
from support.fleet import wait_until
from support.traces import traces
from support.wire import format_token, parse_token, refusal, sha256, trust_pb


KIB, MIB = 1 << 10, 1 << 20
INVALID = ("INVALID_ARGUMENT", "INVALID_ARGUMENT")
TOO_MUCH = ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED")
OFFLINE = ("NOT_FOUND", "AGENT_OFFLINE")
UNKNOWN_KEY = ("UNAUTHENTICATED", "UNAUTHENTICATED")
SPENT = ("UNAUTHENTICATED", "TOKEN_REFUSED")


def send_all(stream, data):
    for start in range(0, len(data), 64 * KIB):
        stream.send(data=data[start : start + 64 * KIB])


def test_a_ticket_makes_one_machine_as_the_invitation_says(owner, client):
    ticket, machine = owner.invite("Build1"), client()
    expected = wire.relay_pb.Machine(account="acme", name="build1", role="ROLE_NODE")

    assert machine.redeem(ticket, "another-name") == expected
    assert machine.redeem(ticket) == expected
    assert refusal(client().redeem, ticket)[:2] == SPENT
    assert refusal(client().redeem, os.urandom(32))[:2] == SPENT
    assert refusal(owner.invite, "build1")[:2] == ("ALREADY_EXISTS", "ALREADY_EXISTS")
    machine.connect()
    assert machine.welcome == expected


def test_a_replaced_revoked_or_expired_invitation_is_refused(bare_fleet, owner, client):
    replaced, revoked, expired = owner.invite("a"), owner.invite("b"), owner.invite("c", ttl_seconds=1)
    current = owner.invite("a")
    owner.call("Revoke", name="b")

    # Each invitation clears out the expired ones.
    wait_until(lambda: owner.invite("d") and "c" not in wire.invited_names(bare_fleet))
    assert [refusal(client().redeem, each)[:2] for each in (replaced, revoked, expired)] == [SPENT] * 3
    assert client().redeem(current).name == "a"


def test_heartbeats_are_answered_and_hubs_see_nodes_come_and_go(owner, join):
    early = join("early")
    session = owner.connect("laptop")
    assert session.receive().arrived.name == "early"

    late = join("late")
    assert session.receive().arrived.name == "late"
    node, boss = (trust_pb.ROLE_NODE, "first"), (trust_pb.ROLE_OWNER, "laptop")
    assert owner.present() == {"owner": boss, "early": node, "late": node}

    late.session.end()
    assert list(late.session.call) == []
    assert session.receive().departed.name == "late"
    # A node hears of nobody, so the answer is its next event.
    early.session.send(heartbeat={})
    assert early.session.receive().WhichOneof("kind") == "heartbeat"

    early.connection.close()
    assert session.receive().departed.name == "early"
    assert owner.present() == {"owner": boss}


def test_a_hubs_latest_stamp_outlasts_a_crash_of_the_relay(bare_fleet, owner, join, client):
    hub, node, stamps = join("hub", "ROLE_HUB"), join("node"), ["a" * 32, "b" * 32]
    assert hub.welcome.stamp == ""
    for stamp in stamps:
        hub.session.send(stamp=stamp)
    assert [hub.session.expect("stamped") for _ in stamps] == stamps
    hub.connect()
    assert hub.welcome.stamp == stamps[1]

    hub.session.send(stamp="no stamp")
    assert hub.session.ending()[:2] == INVALID
    node.session.send(stamp=stamps[0])
    assert node.session.ending()[:2] == ("PERMISSION_DENIED", "PERMISSION_DENIED")

    bare_fleet.relay["relay"].kill()
    bare_fleet.relay["relay"].start()
    for key, stamp in (hub.key, stamps[1]), (owner.key, ""):
        (again := client(key)).connect()
        assert again.welcome.stamp == stamp


def test_bytes_arrive_intact_both_ways(owner, join):
    node, there, back = join("node"), os.urandom(3 * MIB), os.urandom(3 * MIB + 1)
    caller = owner.dial("node")
    send_all(caller, there)
    callee = node.accept()
    callee.send(data=back)

    assert callee.read(len(there)) == there
    assert caller.read(len(back)) == back
    caller.send(data=b"last words")
    caller.end()
    assert [frame.data for frame in callee.call] == [b"last words"]
    assert (callee.call.code(), list(caller.call)) == (grpc.StatusCode.OK, [])


@pytest.mark.parametrize("reader", ["accepts", "has not accepted"])
def test_a_stalled_reader_holds_its_sender_back_and_nobody_else(owner, join, reader):
    node, data = join("node"), os.urandom(16 * MIB)
    held = owner.dial("node")
    call = node.session.expect("incoming").call
    stalled = node.accept(call) if reader == "accepts" else None
    send_all(held, data)
    wait_until(lambda: held.n_sent > 256 * KIB)

    # The same two connections carry as much again, which gives the first stream every chance to run ahead.
    free = owner.dial("node")
    send_all(free, data)
    assert node.accept().read(len(data)) == data
    assert held.n_sent < 2 * MIB

    assert (stalled or node.accept(call)).read(len(data)) == data


def test_a_stream_that_is_cut_never_looks_finished(owner, join):
    node = join("node")
    caller, callee = owner.dial("node"), node.accept()
    callee.send(data=b"hello")
    assert caller.read(5) == b"hello"
    callee.call.cancel()
    assert caller.ending()[:2] == ("UNAVAILABLE", "stream_error")

    caller = owner.dial("node")
    node.session.expect("incoming")
    node.session.end()
    assert caller.ending()[:2] == OFFLINE


def test_one_machine_opens_at_most_eight_streams_to_another(owner, join):
    node = join("node")
    streams = [(owner.dial("node"), node.session.expect("incoming")) for _ in range(8)]
    assert owner.dial("node").ending()[:2] == TOO_MUCH

    streams[0][0].end()
    assert list(streams[0][0].call) == []
    streams.append(owner.dial("node"))
    assert node.session.expect("incoming").call == streams[7][1].call + 1


@pytest.mark.parametrize(
    "instance_id, told",
    [("first", ("UNAVAILABLE", "stream_error")), ("second", ("FAILED_PRECONDITION", "SESSION_REPLACED"))],
)
def test_a_new_session_replaces_the_old_one(owner, join, client, instance_id, told):
    old = join("node")
    new = client(old.key)
    new.connect(instance_id)

    assert old.session.ending()[:2] == told
    assert owner.present() == {"node": (trust_pb.ROLE_NODE, instance_id)}
    caller = owner.dial("node")
    caller.send(data=b"hello")
    assert new.accept().read(5) == b"hello"


def test_a_late_hello_from_a_dead_process_does_not_stop_its_successor(owner, join, client):
    dead = join("node")
    client(dead.key).connect("second")

    late = dead.stream("Connect")
    late.send(hello={"version": 1, "instance_id": "first"})
    assert late.ending()[1] == "stream_error"
    assert owner.present() == {"node": (trust_pb.ROLE_NODE, "second")}


def test_of_a_node_and_its_clone_the_loser_stops_and_says_why(fleet, hub, node):
    clone = fleet.machine("clone")
    shutil.copytree(node.directory / "config", clone.directory / "config", dirs_exist_ok=True)
    (clone.directory / "state" / "node").mkdir(0o700)
    shutil.copy(node["node"].state / "identity", clone.directory / "state" / "node")
    clone.start("launcher")
    clone.start("node")

    wait_until(lambda: "If this machine is a clone" in node["node"].log())
    assert "Another process has connected" in node.ctl("status", status=None).stdout
    wait_until(lambda: "The hub owner has connected" in clone["node"].log())
    assert hub.run("sleep 0.3; echo alone")["text"] == "alone\n"
    assert fleet.relay["relay"].log().count("default/node has connected") == 2


def test_identity_comes_from_the_credential(owner, join):
    node, other, hub = join("node"), join("other"), join("hub", "ROLE_HUB")
    caller = hub.stream("Dial", ("nfltr-target", "node"), ("nfltr-from", "owner"))
    incoming = node.session.expect("incoming")
    assert getattr(incoming, "from") == "hub"

    assert other.accept(incoming.call).ending()[:2] == OFFLINE
    caller.send(data=b"hello")
    callee = node.accept(incoming.call)
    assert callee.read(5) == b"hello"
    assert node.accept(incoming.call).ending()[:2] == OFFLINE


def test_every_call_but_redeem_needs_a_known_key(owner, client):
    stranger = client()
    for authorization in stranger.authorization, f"Bearer {sha256(owner.key).hex()}", owner.key.hex(), "":
        stranger.authorization = authorization
        for method in "Invite", "Revoke", "List":
            assert refusal(stranger.call, method)[:2] == UNKNOWN_KEY
        for method in "Connect", "Dial", "Accept":
            assert stranger.stream(method).ending()[:2] == UNKNOWN_KEY


@pytest.mark.parametrize("role", ["ROLE_NODE", "ROLE_HUB"])
def test_only_the_owner_invites_and_revokes(owner, join, role):
    machine, _ = join("machine", role), join("victim")
    denied = ("PERMISSION_DENIED", "PERMISSION_DENIED")

    assert refusal(machine.invite, "friend")[:2] == denied
    assert refusal(machine.call, "Revoke", name="victim")[:2] == denied
    assert "victim" in owner.present()


def test_a_forbidden_target_looks_like_a_missing_one(found, owner, join):
    node, other, hub, neighbour = join("node"), join("other"), join("hub", "ROLE_HUB"), found("neighbour")
    missing = owner.dial("nobody").ending()
    assert missing[:2] == OFFLINE

    for caller, target in (neighbour, "node"), (neighbour, "acme/node"), (node, "other"), (other, "hub"):
        assert caller.dial(target).ending() == missing
    assert neighbour.present() == {}
    assert refusal(neighbour.call, "Revoke", name="node")[:2] == ("NOT_FOUND", "NOT_FOUND")

    # The name is free in the other account, and leads to that account's machine.
    twin = join("node", inviter=neighbour)
    streams = {"owner": (neighbour.dial("node"), twin), "hub": (hub.dial("node"), node)}
    for name, (_, callee) in streams.items():
        assert getattr(callee.session.expect("incoming"), "from") == name


def test_revoking_ends_streams_and_outlasts_a_restart(bare_fleet, owner, join, client):
    node, kept = join("node"), join("kept")
    caller, callee = owner.dial("node"), node.accept()
    callee.send(data=b"hello")
    assert caller.read(5) == b"hello"

    owner.call("Revoke", name="node")
    assert node.session.ending()[:2] == UNKNOWN_KEY
    assert caller.ending()[:2] == callee.ending()[:2] == OFFLINE
    assert refusal(node.present)[:2] == UNKNOWN_KEY

    bare_fleet.relay["relay"].kill()
    bare_fleet.relay["relay"].start()
    assert refusal(client(node.key).present)[:2] == UNKNOWN_KEY
    assert client(kept.key).present() == {}


def test_keys_and_tickets_are_stored_only_as_hashes(bare_fleet, owner, client):
    relay, node, spent, unspent = bare_fleet.relay["relay"], client(), owner.invite("a"), owner.invite("b")
    node.redeem(spent)
    node.connect()

    for secret in owner.key, node.key, spent, unspent:
        assert "files" in traces(relay, sha256(secret))
        assert traces(relay, secret) | traces(relay, secret.hex().encode()) <= {"memory"}


def test_bad_requests_get_typed_errors(owner):
    good = {"ticket_hash": bytes(32), "name": "a", "role": "ROLE_NODE", "ttl_seconds": 60}
    for change in (
        {"ticket_hash": bytes(31)},
        {"name": ""},
        {"name": "../a"},
        {"name": "a" * 64},
        {"role": "ROLE_OWNER"},
        {"role": 99},
        {"ttl_seconds": 0},
        {"ttl_seconds": 30 * 86400 + 1},
    ):
        assert refusal(owner.call, "Invite", **{**good, **change})[:2] == INVALID, change
    assert refusal(owner.redeem, b"short")[:2] == INVALID
    assert refusal(owner.call, "Revoke", name="owner")[:2] == INVALID
    assert refusal(owner.call_raw, "Invite", b"\xff\xff\xff")[:2] == INVALID
    assert (
        refusal(owner.call_raw, "List", b"\n\x7f" + bytes(127), compression=grpc.Compression.Gzip)[:2]
        == INVALID
    )
    assert refusal(owner.start, owner.connection.stream_unary, "List", iter([]))[:2] == INVALID
    for size in 1025, 3 * MIB:
        assert refusal(owner.call_raw, "Redeem", bytes(size))[:2] == TOO_MUCH

    missing = owner.connection.unary_unary("/nfltr.relay.v1.Relay/Launch")
    headers = [("authorization", owner.authorization)]
    assert refusal(missing, b"", metadata=headers)[:2] == ("UNIMPLEMENTED", "UNIMPLEMENTED")
    owner.call("Invite", **good)


def test_bad_sessions_get_typed_errors(owner):
    hello = {"hello": {"version": 1, "instance_id": "a"}}
    for requests, error in (
        ([{"heartbeat": {}}], INVALID),
        ([hello, hello], INVALID),
        ([{"hello": {"version": 1}}], INVALID),
        ([{"hello": {"version": 2, "instance_id": "a"}}], ("FAILED_PRECONDITION", "VERSION_REFUSED")),
        ([{"hello": {"version": 1, "instance_id": "a" * 33000}}], TOO_MUCH),
    ):
        session = owner.stream("Connect")
        for request in requests:
            session.send(**request)
        assert session.ending()[:2] == error, requests
    assert owner.present() == {}


def test_the_relay_speaks_only_http_on_tls13(bare_fleet, owner):
    def handshake(version, protocol):
        context = ssl.create_default_context(cafile=bare_fleet.relay["relay"].state / "tls.crt")
        context.maximum_version = version
        context.set_alpn_protocols([protocol])
        plain = socket.create_connection(("127.0.0.1", bare_fleet.port), 30)
        return context.wrap_socket(plain, server_hostname="127.0.0.1")

    for offer in (ssl.TLSVersion.TLSv1_2, "h2"), (ssl.TLSVersion.TLSv1_3, "imap"):
        with pytest.raises(ssl.SSLError, match="ALERT|alert"):
            handshake(*offer)
    with handshake(ssl.TLSVersion.TLSv1_3, "h2") as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: relay\r\n\r\n")
        while connection.recv(4096):
            continue
    assert owner.present() == {}


def start_with_certificate(fleet, host, **settings):
    """Starts the relay with a certificate that a new CA has issued. Returns the token and the CA's file."""
    ca, chain, key = make_authority(fleet.directory, host)
    fleet.start_relay(Certificate=chain, PrivateKey=key, **settings)
    return fleet.relay.ctl("relay", "init").stdout, ca


def start_hub_trusting(fleet, ca):
    hub = fleet.start_hub("trusting")
    hub.environment["SSL_CERT_FILE"] = str(ca)
    hub["hub"].kill()
    hub["hub"].start()
    return hub


def test_the_operators_certificate_is_checked_against_the_cas(bare_fleet):
    token, ca = start_with_certificate(bare_fleet, "127.0.0.1")
    assert parse_token(token).relay.pin == b""

    refused = bare_fleet.start_hub("doubting").ctl("hub", "join", token, status=3)
    assert "is not trusted: unable to get local issuer certificate" in refused.stderr
    assert start_hub_trusting(bare_fleet, ca).json("hub", "join", "--name", "a", token) == {"name": "a"}


def test_a_certificate_for_another_host_is_refused(bare_fleet):
    token, ca = start_with_certificate(bare_fleet, "127.0.0.2")
    assert "mismatch" in start_hub_trusting(bare_fleet, ca).ctl("hub", "join", token, status=3).stderr


def test_the_operators_certificate_can_be_pinned(bare_fleet):
    token, _ = start_with_certificate(bare_fleet, "127.0.0.2", Pin="yes")

    assert parse_token(token).relay.pin == sha256(public_key(bare_fleet.directory / "server.key"))
    assert bare_fleet.start_hub("hub").json("hub", "join", "--name", "a", token) == {"name": "a"}


def test_a_wrong_pin_is_refused_and_leaves_the_right_token_usable(fleet):
    token, node = fleet.hub.ctl("invite", "node").stdout, fleet.start_node("node")
    wrong = parse_token(token)
    wrong.relay.pin = sha256(b"another relay")

    assert "another relay or an impostor" in node.ctl("node", "join", format_token(wrong), status=3).stderr
    assert wire.invited_names(fleet) == {"node"}
    node.ctl("node", "join", token)
    fleet.hub.await_node("node")
