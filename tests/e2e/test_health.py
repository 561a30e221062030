"""The relay tells anyone whether it is alive and ready, and nothing else."""

import signal
import socket
import ssl
import subprocess

import grpc
import pytest

from support import http2, wire
from support.fleet import TIMEOUT, wait_until
from support.http2 import DATA, RawClient

(health_pb,) = wire.generate("health")

VERSIONS = ["--http1.0", "--http1.1", "--http2", "--no-alpn"]


def curl(fleet, path, *options):
    """Returns the status and the body."""
    certificate = fleet.relay["relay"].state / "tls.crt"
    command = ["curl", "-qsS", "--noproxy", "*", "--insecure", "--cacert", certificate, "-w", "%{http_code}"]
    url = f"https://127.0.0.1:{fleet.port}{path}"
    output = subprocess.check_output([*command, *options, url], text=True, timeout=TIMEOUT)
    return int(output[-3:]), output[:-3]


def check(connection, service=""):
    request = health_pb.HealthCheckRequest(service=service).SerializeToString()
    reply = connection.unary_unary("/grpc.health.v1.Health/Check")(request, timeout=TIMEOUT)
    return health_pb.HealthCheckResponse.ServingStatus.Name(
        health_pb.HealthCheckResponse.FromString(reply).status
    )


def connect(fleet):
    context = ssl.create_default_context(cafile=fleet.relay["relay"].state / "tls.crt")
    plain = socket.create_connection(("127.0.0.1", fleet.port), TIMEOUT)
    return context.wrap_socket(plain, server_hostname="127.0.0.1")


def exchange(connection, *pieces):
    for piece in pieces:
        connection.sendall(piece)
    return b"".join(iter(lambda: connection.recv(4096), b""))


def test_health_needs_no_key_in_any_version_of_http(bare_fleet, owner, client):
    for version in VERSIONS:
        assert curl(bare_fleet, "/healthz", version) == (200, "ok\n")
        assert curl(bare_fleet, "/readyz?from=balancer", version) == (200, "ok\n")
        assert curl(bare_fleet, "/metrics", version) == (404, "not found\n")
        assert curl(bare_fleet, "/readyz", version, "-X", "DELETE") == (405, "")
        status, head = curl(bare_fleet, "/readyz", version, "--head")
        assert status == 200 and "content-length: 3\n" in head and "nfltr" not in head

    stranger = client().connection
    assert check(stranger) == check(stranger, "nfltr.relay.v1.Relay") == "SERVING"
    with pytest.raises(grpc.RpcError) as refusal:
        check(stranger, "other")
    assert refusal.value.code() == grpc.StatusCode.NOT_FOUND


def test_relay_that_is_not_set_up_is_alive_but_not_ready(bare_fleet):
    bare_fleet.start_relay(Address=[])
    for version in VERSIONS:
        assert curl(bare_fleet, "/healthz", version) == (200, "ok\n")
        assert curl(bare_fleet, "/readyz", version) == (503, "not ready\n")


def test_draining_relay_is_not_ready(bare_fleet, owner, join):
    # Bytes for a reader without a window keep the drain going.
    node, relay = join("node"), bare_fleet.relay["relay"]
    sender, reader = RawClient(bare_fleet.port, owner.key), RawClient(bare_fleet.port, node.key, window=0)
    sender.send(sender.call("Dial", target="node"), http2.frame(DATA, 1, b"held"))
    reader.send(reader.call("Accept", call=node.session.expect("incoming").call))
    reader.expect(http2.HEADERS, 1)

    with connect(bare_fleet) as balancer:
        relay.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "Draining." in relay.log())
        assert exchange(balancer, b"GET /readyz HTTP/1.0\r\n\r\n").startswith(b"HTTP/1.1 503 ")
    assert check(owner.connection) == "NOT_SERVING"
    sender.close()
    reader.close()


def test_odd_http1_requests_get_one_answer_and_are_closed(bare_fleet, owner):
    ask = b"GET /healthz HTTP/1.1\r\nHost: relay\r\nEmpty:\r\nConnection: keep-alive\r\n\r\n"
    for pieces, status, ending in [
        ([bytes([byte]) for byte in ask], 200, b"\r\n\r\nok\n"),
        ([ask + ask], 200, b"\r\n\r\nok\n"),
        ([b"HEAD /healthz HTTP/1.0\r\n\r\n"], 200, b"\r\n\r\n"),
        ([b"hello\r\n\r\n"], 400, b"\r\n\r\n"),
        ([b"POST /healthz HTTP/1.1\r\nContent-Length: 5\r\n\r\n"], 405, b"\r\n\r\n"),
        ([b"GET / HTTP/1.1\r\nA: ".ljust(16384, b"a")], 431, b"\r\n\r\n"),
    ]:
        with connect(bare_fleet) as connection:
            answer = exchange(connection, *pieces)
        assert answer.startswith(b"HTTP/1.1 %d " % status) and answer.endswith(ending), answer
        assert answer.count(b"HTTP/1.1") == 1


def test_health_checks_count_against_a_strangers_limit(bare_fleet, owner):
    stranger = RawClient(bare_fleet.port)
    fields = {":method": "GET", ":scheme": "https", ":authority": "relay", ":path": "/healthz"}
    for stream in range(1, 129, 2):
        stranger.send(http2.headers(stream, fields, 1))
        assert stranger.expect(DATA, stream)[3] == b"ok\n"
    stranger.send(http2.headers(129, fields, 1))
    assert DATA not in [each[0] for each in stranger.frames()]
    stranger.close()
