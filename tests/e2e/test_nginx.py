"""A fleet works behind a real nginx with the configuration of docs/relay.md."""

import base64
import hashlib
import os
import socket
import time
from contextlib import closing

import pytest

from support.certificates import make_certificate
from support.fleet import SHELL_NODE, TIMEOUT, reload, wait_until
from support.footprint import MIB
from support.plain import VERSIONS, Curl
from support.proxies import Link, Nginx
from support.tunnels import assert_reset, connect, echoes, expose, forward, read_all, server, watched_echo
from support.wire import parse_token


@pytest.fixture
def nginx(bare_fleet):
    with closing(Nginx(bare_fleet.directory / "nginx")) as nginx:
        yield nginx


@pytest.fixture
def start(bare_fleet, nginx):
    """Gives a function that starts a fleet. Each stream has a connection of its own in `fleet.link`."""
    bare_fleet.start_relay(Address=f"127.0.0.1:{nginx.port}")
    wait_until((bare_fleet.relay["relay"].state / "tls.crt").exists)

    def start(settings="", **hub_settings):
        nginx.start(bare_fleet.relay["relay"].state, bare_fleet.link.port, settings)
        bare_fleet.hub = bare_fleet.add_owner(**hub_settings)
        bare_fleet.node = bare_fleet.add_node()
        return bare_fleet

    with closing(Link(bare_fleet.port)) as bare_fleet.link:
        yield start


@pytest.fixture
def service():
    with watched_echo() as (port, endings):
        yield port, endings


def begin_turn(fleet):
    """Returns a function that lets the turn end, and checks that it ran and is delivered once."""
    gate = fleet.gate()
    agent = fleet.hub.spawn(gate.script)
    fleet.hub.await_log(agent, "started")

    def finish():
        gate.open()
        assert [(each["state"], each["text"]) for each in fleet.hub.wait(agent)] == [("completed", "done\n")]
        assert (fleet.hub.wait(), gate.runs()) == ([], 1)

    return finish


def n_sessions(fleet):
    return fleet.relay["relay"].log().count("has connected")


def curl_of(fleet, *options):
    path = fleet.directory / "script.key"
    if not path.exists():
        fleet.hub.ctl("key", "add", "script", "-o", path)
    return Curl.with_key_file(path, *options)


def test_plain_http_gets_through_with_its_bodies_headers_and_errors(start, nginx):
    fleet = start()
    for version in VERSIONS:
        curl, data = curl_of(fleet, version), os.urandom(MIB)
        assert curl.url.endswith(f":{nginx.port}") and curl("/readyz").status == 200
        assert len(curl("/v1/presence").json()["peers"]) == 2
        assert curl("/v1/presence?labels.a=%2F+b").json()["peers"] == []
        assert curl("/v1/presence/labels", body={}).refusal() == (403, "PERMISSION_DENIED")

        mailbox = f"/v1/mailboxes/box{version}"
        assert curl(mailbox, body=data).json()["seq"]
        assert base64.b64decode(curl(mailbox).json()["envelopes"][0]["payload"]) == data
        assert curl(mailbox, body=data * 20).refusal() == (413, "LIMIT_EXCEEDED")

        data *= 5
        blob = f"/v1/blobs/{hashlib.sha256(data).hexdigest()}"
        assert curl(blob, "-X", "PUT", body=data).status // 100 == 2
        assert (curl(blob).body, curl(blob, "--range", "5-9").body) == (data, data[5:10])
        assert curl(blob, "--head").headers["content-length"] == str(len(data))


def test_pinned_tokens_large_messages_and_typed_errors_get_through(start):
    fleet = start()
    prompt = f"head -c {2 * MIB} /dev/zero | tr '\\0' x; exit\n" + "#" * 2 * MIB
    assert fleet.hub.ctl("spawn", "--wait", "-", stdin=prompt).stdout.strip() == "x" * 2 * MIB
    assert n_sessions(fleet) == 2

    fleet.hub.ctl("revoke", "node")
    wait_until(lambda: "Join again with a new token." in fleet.node["node"].log())


def test_nginx_may_present_a_certificate_that_the_relay_does_not_have(bare_fleet, nginx):
    certificate, key = make_certificate(nginx.directory, "tls", "IP:127.0.0.1")
    bare_fleet.start_relay(Address=f"127.0.0.1:{nginx.port}", Pin="no")
    nginx.start(nginx.directory, bare_fleet.port)

    token, hub = bare_fleet.relay.ctl("relay", "init").stdout, bare_fleet.start_hub("hub")
    assert parse_token(token).relay.pin == b""
    assert "is not trusted" in hub.ctl("hub", "join", token, status=3).stderr
    hub.environment["SSL_CERT_FILE"] = str(certificate)
    hub["hub"].restart()
    assert hub.json("hub", "join", "--name", "a", token) == {"name": "a"}


@pytest.mark.parametrize("limit", ["http2_max_concurrent_streams 2;", "keepalive_requests 2;"])
def test_a_connection_that_takes_no_more_streams_is_kept_and_another_opened(start, limit):
    fleet = start(limit)
    finish = begin_turn(fleet)
    for name in "second", "third", "fourth":
        fleet.add_node(name)
        assert fleet.hub.run("echo here", "--machine", name)["machine"] == name

    finish()
    assert n_sessions(fleet) == 5
    assert "No channel" not in fleet.hub["hub"].log()


def test_a_node_that_stops_is_known_to_be_away(start):
    fleet = start()
    for _ in range(5):
        fleet.node["node"].stop()
        fleet.hub.await_node("node", "away")
        fleet.node["node"].start()
        fleet.hub.await_node("node")


def test_an_idle_fleet_outlasts_nginxs_timeouts_of_a_minute(start, service):
    fleet = start(DeadPeer="patient")
    fleet.node.configure("node", **SHELL_NODE, ReadWritePaths=fleet.shared, DeadPeer="patient")
    assert reload(fleet.node["node"])
    tunnel = echoes(connect(forward(fleet.hub, expose(fleet.node, "echo", service[0]))))
    curl = curl_of(fleet)
    cursor = curl("/v1/presence").json()["cursor"]
    finish, n_streams, started = begin_turn(fleet), fleet.link.n_connections + 2, time.monotonic()

    # A pull and a watch end well before them, whatever they ask for.
    pull = curl.start("/v1/mailboxes/empty?wait_ms=600000")
    watch = curl(f"/v1/presence/events?wait_ms=600000&cursor={cursor}").json()
    assert watch == {"events": [], "cursor": cursor, "reset": False} and time.monotonic() - started >= 25
    assert curl.finish(pull).json() == {"envelopes": []}
    time.sleep(38)
    finish()
    echoes(tunnel).close()
    assert fleet.link.n_connections == n_streams


def test_streams_that_are_cut_at_a_fixed_age_lose_no_node(bare_fleet, start):
    fleet = start(LostAfterSec="8s")
    finish = begin_turn(fleet)
    fleet.link.max_age = 2
    fleet.relay["relay"].restart()

    wait_until(lambda: n_sessions(fleet) >= 14, timeout=90)
    finish()


def test_both_ends_notice_a_proxy_that_answers_pings_but_forwards_nothing(start):
    fleet = start()
    finish, relay = begin_turn(fleet), fleet.relay["relay"]
    direct = Curl(f"https://127.0.0.1:{fleet.port}", *curl_of(fleet).options)
    fleet.link.freeze()
    fleet.link.n_frozen += 1000

    for daemon in fleet.hub["hub"], fleet.node["node"]:
        wait_until(lambda: "The relay has been silent for too long." in daemon.log(), timeout=22)
    stale = direct("/v1/presence").json()
    assert len(stale["peers"]) == 2
    wait_until(lambda: relay.log().count("has disconnected") == 2, timeout=55)
    events = direct(f"/v1/presence/events?cursor={stale['cursor']}").json()["events"]
    assert [each["kind"] for each in events] == ["DEPARTED"] * 2

    fleet.link.n_connections += 1000
    finish()


def test_a_tunnel_carries_bulk_and_a_half_close_gets_its_late_answer(start):
    def answer_late(connection):
        question = read_all(connection)
        time.sleep(2)
        connection.sendall(question[::-1])

    fleet, data = start(), os.urandom(20 * MIB)
    with (
        server(answer_late) as port,
        connect(forward(fleet.hub, expose(fleet.node, "late", port))) as tunnel,
    ):
        tunnel.sendall(data)
        tunnel.shutdown(socket.SHUT_WR)
        assert read_all(tunnel) == data[::-1]


def test_a_tunnel_that_is_cut_at_a_fixed_age_is_reset_at_both_ends_and_opens_again(start, service):
    fleet, (port, endings) = start(), service
    finish, fleet.link.max_age = begin_turn(fleet), 3
    listen = forward(fleet.hub, expose(fleet.node, "echo", port))

    assert_reset(echoes(connect(listen)))
    assert endings.get(timeout=TIMEOUT) == "reset"

    # After a half-close, too, the cut must not pass for the end of the answer.
    with server(lambda each: (each.sendall(read_all(each)), endings.get())) as slow:
        with fleet.hub.popen("dial", expose(fleet.node, "slow", slow)) as dial:
            assert dial.communicate("half", TIMEOUT)[0] == "half" and dial.returncode > 0
        endings.put("over")
    finish()


def test_both_ends_of_a_tunnel_notice_a_proxy_that_answers_pings_but_forwards_nothing(start, service):
    fleet, (port, endings) = start(DeadPeer="fast"), service
    node = fleet.add_node("quick", DeadPeer="fast")
    tunnel = echoes(connect(forward(fleet.hub, expose(node, "echo", port))))
    fleet.link.freeze()

    assert_reset(tunnel)
    assert endings.get(timeout=TIMEOUT) == "reset"
    for daemon in fleet.hub["hub"], node["node"]:
        wait_until(lambda: "silent for 4.5 s" in daemon.log())
