"""What a share carries between its visitors and its server."""

import asyncio
import hashlib
import json
import os
import random
import re
import socket
import time
from contextlib import closing, suppress

import pytest

from support import http2
from support.fleet import TIMEOUT, wait_until
from support.footprint import MIB, descriptors, forgo_quarantine, memory
from support.plain import VERSIONS, Curl
from support.shares import BEGUN, BLOCK, metric, persist, start_request

both_versions = pytest.mark.parametrize("version", VERSIONS)
TCP_CLOSE = 7


@both_versions
def test_the_server_gets_the_request_and_the_relays_word_on_its_origin(share, site, version):
    visitor = share(version=version)
    assert re.fullmatch(r"https://[0-9a-f]{32}\.share\.localhost:\d+", visitor.url)
    assert 86_300_000 < visitor.share["expires_in_ms"] <= 86_400_000

    sent = [
        "Cookie: a=1",
        "Cookie: b=2",
        "Authorization: Bearer its-own",
        "X-Mine: é",
        "User-Agent:",
        "Accept:",
    ]
    sent += [
        "X-Forwarded-For: 192.0.2.1",
        "X_Forwarded_Host: a",
        "X.Forwarded.Proto: a",
        "Forwarded: for=a",
        "Proxy: a",
        "TE: trailers",
    ]
    sent += ["Connection: x-hop, upgrade", "X-Hop: 1", "Upgrade: h2c"] * (version == "--http1.1")
    seen = visitor("/a%20b?c=d", *(word for header in sent for word in ("-H", header))).json()
    assert seen["line"] == "GET /a%20b?c=d HTTP/1.1"
    assert sorted(map(tuple, seen["headers"])) == [
        ("authorization", "Bearer its-own"),
        ("connection", "close"),
        ("cookie", "a=1; b=2"),
        ("host", f"localhost:{site.port}"),
        ("x-forwarded-for", "127.0.0.1"),
        ("x-forwarded-host", visitor.authority),
        ("x-forwarded-proto", "https"),
        ("x-mine", "é".encode().decode("latin-1")),
    ]
    assert visitor("/", "-H", "Content-Type: application/grpc-web", body=b"x").status == 200

    keeping = share("--keep-host", version=version)
    assert keeping.url != visitor.url and dict(keeping("/").json()["headers"])["host"] == keeping.authority


@both_versions
def test_every_kind_of_answer_arrives(share, site, version):
    visitor = share(version=version)

    def get(answer, *options):
        site.answers["a"] = answer.replace("\n", "\r\n").encode()
        return visitor("/raw/a", *options)

    for answer, status, body in [
        ("HTTP/1.0 200 OK\n\nuntil it closes", 200, b"until it closes"),
        ("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n1\na\n2;x\nbc\n0\nA: b\n\n", 200, b"abc"),
        (
            "HTTP/1.1 100 Go\n\nHTTP/1.1 103 Hints\nA: b\n\nHTTP/1.1 418 Tea\nContent-Length: 1\n\nab",
            418,
            b"a",
        ),
        ("HTTP/1.1 204 None\nContent-Length: 5\n\n", 204, b""),
        ("HTTP/1.1 304 Same\nContent-Length: 5\n\n", 304, b""),
    ]:
        got = get(answer)
        assert (got.status, got.body, got.headers.get("a")) == (status, body, None)
    assert get("HTTP/1.1 200 OK\nContent-Length: 5\n\n", "--head").headers["content-length"] == "5"

    many = "".join(f"X-{i}: {i}\n" for i in range(100))
    headers = get(
        f"HTTP/1.1 302 Found\nLocation: http://localhost:{site.port}/b\nConnection: X-Hop\nX-Hop: 1\n"
        f"X-Empty:\nKeep-Alive: 5\nSet-Cookie: domain=1; DOMAIN = share.localhost; Path=/\n{many}\n"
    ).headers
    assert (headers["location"], headers["set-cookie"]) == (visitor.url + "/b", "domain=1; Path=/")
    assert (headers["x-99"], headers["x-empty"], headers["referrer-policy"]) == ("99", "", "same-origin")
    assert not {"x-hop", "keep-alive"} & set(headers)

    for answer in [
        "",
        "SSH-2.0-OpenSSH\n",
        "HTTP/1.1 200 OK\nContent-Length: 1\nContent-Length: 2\n\nab",
        "HTTP/1.1 200 OK\nContent-Length: 1\nTransfer-Encoding: chunked\n\n0\n\n",
        "HTTP/1.1 200 OK\nTransfer-Encoding: gzip\n\n",
        "HTTP/1.1 101 Unasked\nConnection: upgrade\nUpgrade: websocket\n\n",
        f"HTTP/1.1 200 OK\nA: {'a' * 33000}\n\n",
        # Each header is looked for in Connection, on the loop that all accounts share.
        "HTTP/1.1 200 OK\n" + "a:\n" * 1100 + "\n",
        f"HTTP/1.1 200 OK\nConnection: {'a,' * 65}\n\n",
    ]:
        got = get(answer)
        assert (got.status, got.headers["content-type"]) == (502, "text/plain; charset=utf-8"), answer


def test_a_long_connection_header_is_refused(share):
    visitor = share(version="--http1.1")
    assert [visitor("/", "-H", f"Connection: {'a,' * n}").status for n in (64, 65)] == [200, 400]


def test_a_port_without_a_server_gives_502_and_a_unix_socket_works(share, common):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        answer = share(target=f"127.0.0.1:{unused.getsockname()[1]}")("/")
    assert answer.status == 502 and b"Is the server running?" in answer.body

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(common.directory / "site.sock"))
        listener.listen()
        listener.settimeout(TIMEOUT)
        curl = share(target=f"unix:{common.directory}/site.sock").start("/")
        with listener.accept()[0] as server:
            assert b"host: localhost\r\n" in server.recv(4096)
            server.sendall(b"HTTP/1.0 200 OK\r\n\r\nhi")
        assert Curl.finish(curl).body == b"hi"


@both_versions
def test_a_cut_answer_never_looks_whole(share, site, version):
    visitor = share(version=version)
    for framing in b"Content-Length: 99\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n63\r\n":
        site.answers["a"] = b"HTTP/1.1 200 OK\r\n" + framing + b"part"
        assert visitor.run("/raw/a", "--fail") != 0

    site.answers["a"] = b"HTTP/1.0 200 OK\r\n\r\n" + BEGUN
    with visitor.stream("/reset/a", until=BEGUN) as curl:
        site.events.put("now")
        assert curl.wait(TIMEOUT) != 0


def test_a_visitor_whose_answer_ends_by_closing_is_reset_by_a_cut(share, site):
    visitor = share()

    def get(path, then):
        with visitor.connect() as tls, tls.makefile("rb") as lines:
            # As most clients do.
            tls.suppress_ragged_eofs = True
            tls.sendall(f"GET {path} HTTP/1.0\r\nHost: {visitor.host}\r\n\r\n".encode())
            assert BEGUN in lines
            then()
            rest = lines.read()
            # Python's TLS takes even a reset for an end.
            return rest, tls.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == TCP_CLOSE

    site.answers["a"] = b"HTTP/1.0 200 OK\r\n\r\n" + BEGUN + BLOCK * 20
    assert get("/raw/a", lambda: None) == (BLOCK * 20, False)
    site.answers["a"] = b"HTTP/1.0 200 OK\r\n\r\n" + BEGUN
    with suppress(ConnectionResetError):
        assert get("/reset/a", lambda: site.events.put("now")) == (b"", True)


@both_versions
def test_bodies_arrive_intact(share, version):
    visitor, data = share(version=version), random.Random(1).randbytes(5 * MIB + 1)
    for body in b"", b"x", data:
        assert visitor("/", body=body).json()["sha256"] == hashlib.sha256(body).hexdigest()

    output = visitor.start("/", "-T", "-", "-H", "Expect: 100-continue").communicate(data, TIMEOUT)[0]
    seen = json.loads(output.rsplit(b"\r\n\r\n", 1)[1])
    assert seen["sha256"] == hashlib.sha256(data).hexdigest()
    assert dict(seen["headers"])["transfer-encoding"] == "chunked"
    assert visitor("/blocks/300").body == BLOCK * 300


def test_both_ways_stream_at_once_and_a_body_is_never_a_request(share, site):
    visitor = share()
    with visitor.connect() as tls, tls.makefile("rb") as lines:
        tls.sendall(
            f"POST /echo HTTP/1.1\r\nHost: {visitor.host}\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
        )
        for word in b"one\n", b"two\n":
            tls.sendall(b"4\r\n%s\r\n" % word)
            assert word in lines

    site.answers["a"] = b"HTTP/1.1 204 None\r\n\r\n"
    for version in VERSIONS:
        inner = b"GET /smuggled HTTP/1.1\r\n\r\n"
        assert (
            visitor("/raw/a", version, "-X", "GET", "-H", "Connection: keep-alive", body=inner).status == 204
        )
    assert site.requests == ["/echo", "/raw/a", "/raw/a"]


@both_versions
def test_events_come_as_they_happen_and_leaving_resets_the_server(share, site, version):
    visitor = share(version=version)
    site.events.put("begun")
    with visitor.stream("/events", until=BEGUN) as curl:
        site.events.put("second")
        assert [curl.stdout.readline() for _ in range(2)] == [b"\n", b"data: second\n"]
        site.events.put(None)
        assert curl.wait(TIMEOUT) == 0

    with visitor.stream("/silence", until=BEGUN):
        pass
    assert site.resets.get(timeout=TIMEOUT) == "/silence"


def test_websockets_carry_text_and_large_messages(share, site):
    async def talk(visitor):
        async with visitor.websocket() as peer:
            for message in "é", os.urandom(3 * MIB), "":
                await peer.send(message)
                assert await peer.recv() == message
        return peer.close_code

    site.echo_websockets()
    assert asyncio.run(asyncio.wait_for(talk(share()), TIMEOUT)) == 1000


def has_settled(value):
    before = value()
    time.sleep(0.3)
    return before == value()


@both_versions
def test_a_stuck_reader_holds_back_only_its_sender_in_flat_memory(fleet, site, version):
    relay, hub = forgo_quarantine(fleet.relay, "relay"), forgo_quarantine(fleet.hub, "hub")
    visitor = persist(fleet, fleet.hub, site)
    assert visitor("/").status == 200
    before, n_descriptors = memory(relay) + memory(hub), descriptors(hub)

    upload = fleet.directory / "upload"
    with upload.open("wb") as file:
        file.truncate(1024 * MIB)
    with visitor.stream("/blocks/16384", version), visitor.start("/later", version, "-T", upload) as curl:
        wait_until(lambda: "/later" in site.requests and has_settled(lambda: site.n_blocks))
        assert visitor("/blocks/20", version).body == BLOCK * 20
        assert site.n_blocks * len(BLOCK) < 96 * MIB and memory(relay) + memory(hub) - before < 96 * MIB
        curl.kill()

    assert site.resets.get(timeout=TIMEOUT) == "/blocks/16384"
    site.events.put("read on")
    assert site.resets.get(timeout=TIMEOUT) == "/later"
    wait_until(
        lambda: descriptors(hub) <= n_descriptors and metric(fleet.relay, "relay_share_visits_open") == 0
    )


def test_a_share_takes_only_so_many_requests_and_leaves_the_others_alone(common, share):
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as mute:
        full, other = share(target=str(mute.getsockname()[1])), share()
        with closing(http2.RawClient(common.port)) as client:
            for _ in range(16):
                client.send(*(start_request(client, full, {}) for _ in range(64)))
                client.sync()
            assert (full("/").status, other("/").status) == (503, 200)
            assert metric(common.relay, "relay_share_visits_open") >= 1024
        wait_until(lambda: metric(common.relay, "relay_share_visits_open") == 0)


def test_malformed_http2_requests_never_reach_the_server_whole(common, share, site):
    visitor = share()
    with closing(http2.RawClient(common.port)) as client:
        for fields in {":path": "/a HTTP/1.1"}, {"a": "b\r\nc: d"}, {"transfer-encoding": "chunked"}:
            client.send(start_request(client, visitor, fields))
            client.expect(http2.RST_STREAM, client.stream)

        client.send(start_request(client, visitor, {":method": "OPTIONS", ":path": "*"}))
        assert b"method, path or Connection" in client.expect(http2.DATA, client.stream)[3]
        assert site.requests == []

        client.send(start_request(client, visitor, {":method": "POST", "content-length": "9"}, 0))
        wait_until(lambda: site.requests)
        client.send(http2.frame(http2.DATA, client.stream, b"half", http2.END_STREAM))
        assert site.resets.get(timeout=TIMEOUT) == "/"
