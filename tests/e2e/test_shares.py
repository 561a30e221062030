"""`nfltrctl share`, with curl, websockets and Chromium as visitors."""

import asyncio
import hashlib
import json
import os
import random
import re
import signal
import socket
import ssl
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import grpc
import pytest

from support import http2
from support.browser import HOST, Browser
from support.certificates import make_certificate
from support.fleet import TIMEOUT, Fleet, reload, up, wait_until
from support.footprint import MIB, descriptors, forgo_quarantine, memory
from support.plain import VERSIONS, Curl
from support.preload import shift_clock
from support.proxies import Nginx
from support.shares import BEGUN, BLOCK, Site, Visitor, foreground
from support.shares import metric, persist, start_request, visitor_of

both_versions = pytest.mark.parametrize("version", VERSIONS)
TCP_CLOSE = 7


@pytest.fixture
def site():
    with closing(Site()) as site:
        yield site


@pytest.fixture(scope="module")
def common(build_dir):
    """One fleet for the tests that leave it as they find it."""
    with closing(Fleet(build_dir)) as fleet:
        fleet.start_relay()
        fleet.hub = fleet.add_owner()
        yield fleet


@pytest.fixture
def share(common, site):
    """Gives a function that shares the site, and returns a visitor."""
    with ExitStack() as stack:

        def share(*options, version="--http2", target=site.port):
            return visitor_of(
                common, stack.enter_context(foreground(common.hub, target, *options))[1], version
            )

        yield share


def grpc_refusal(fleet, certificate, host, method, *metadata):
    trust = grpc.ssl_channel_credentials((fleet.relay["relay"].state / certificate).read_bytes())
    with grpc.secure_channel(
        f"127.0.0.1:{fleet.port}", trust, [("grpc.ssl_target_name_override", host)]
    ) as relay:
        with pytest.raises(grpc.RpcError) as failure:
            relay.unary_unary(method)(b"", TIMEOUT, metadata)
    return failure.value.code().name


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


def test_the_command_tells_of_a_missing_server_and_takes_a_relative_path(common):
    path = os.path.relpath(common.directory / "missing.sock")
    with common.hub.popen("share", f"unix:{path}", cwd=os.getcwd()) as command:
        try:
            assert visitor_of(common, {"url": command.stdout.readline().strip()})("/").status == 502
            assert any(re.search("Cannot connect to /.*missing.sock", line) for line in command.stderr)
        finally:
            command.kill()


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


def test_restrictions_are_checked_before_anything_reaches_the_machine(common, share, site):
    secret_file = common.directory / "secret"
    secret_file.write_bytes("\ufeff correct horse é\r\n".encode())
    bearer, basic = share("--bearer"), share("--basic", "ann", "--secret-file", secret_file)
    ranges = share(
        "--allow-address", "127.0.0.4/31", "--allow-address", "::/0", "--allow-address", "127.0.1.1"
    )
    token = bearer.share["secret"]

    for version in VERSIONS:
        assert bearer("/", version).headers["www-authenticate"] == "Bearer"
        assert basic("/", version).headers["www-authenticate"].startswith("Basic realm=")
        for wrong in f"Bearer {token[:-1]}", f"Bearer {token}0", f"Basic {token}", "Bearer":
            assert bearer("/", version, "-H", f"Authorization: {wrong}").status == 401
        for wrong in "ann:correct horse", "bob:correct horse é":
            assert basic("/", version, "-u", wrong).status == 401
    for address in "127.0.0.1", "127.0.0.3", "127.0.0.6":
        assert ranges("/", "--interface", address, "-H", "X-Forwarded-For: 127.0.0.4").status == 403
    assert site.requests == []

    for answer in bearer("/", "-H", f"Authorization: bearer {token}"), basic(
        "/", "-u", "ann:correct horse é"
    ):
        assert "authorization" not in dict(answer.json()["headers"])
    for address in "127.0.0.4", "127.0.0.5", "127.0.1.1":
        assert dict(ranges("/", "--interface", address).json()["headers"])["x-forwarded-for"] == address

    told = common.relay["relay"].log() + common.hub["hub"].log()
    assert bearer.share["name"][:8] in told and bearer.share["name"] not in told
    assert not re.search(f"{token}|horse", told + common.hub.ctl("--json", "shares").stdout)


def test_a_connection_that_was_let_in_carries_nothing_past_a_restriction(common, share, site):
    guarded, closed, free = share("--bearer"), share("--allow-address", "192.0.2.1"), share()
    token = f"Bearer {guarded.share['secret']}"
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}

    with closing(HTTPConnection(guarded.host)) as client:
        client.sock = guarded.connect()
        for target, fields, status in [
            ("/in", {"Authorization": token}, 200),
            ("/out", {}, 401),
            ("/out", upgrade, 401),
            (f"{free.url}/out", {}, 401),
            ("/out", {"Host": closed.host, "Authorization": token}, 403),
        ]:
            client.request("GET", target, headers={"Host": guarded.host, **fields})
            with client.getresponse() as answer:
                assert (answer.status, answer.will_close, bool(answer.read())) == (status, False, True)

    with closing(http2.RawClient(common.port)) as client:
        for visitor, fields, text in [
            (guarded, {":path": "/in", "authorization": token}, b"GET /in"),
            (guarded, {}, b"needs a bearer token"),
            (closed, {"host": free.host}, b"closed to your address"),
        ]:
            client.send(start_request(client, visitor, fields))
            assert text in client.expect(http2.DATA, client.stream)[3]
    assert site.requests == ["/in", "/in"]


def test_ipv6_visitors_are_told_apart(bare_fleet, site):
    listener = socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True)
    relay = bare_fleet.relay = bare_fleet.machine("relay")
    relay.configure("relay", Address=f"127.0.0.1:{listener.getsockname()[1]}")
    relay.start("relay", listener)
    hub = bare_fleet.add_owner()

    for allowed, statuses in ("::1", (200, 403)), ("::2/127", (403, 403)), ("127.0.0.0/8", (403, 200)):
        v4 = persist(bare_fleet, hub, site, "--allow-address", allowed)
        v6 = Curl(v4.url, "--cacert", v4.certificate, "--connect-to", "::[::1]:")
        assert (v6("/").status, v4("/").status) == statuses


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["70000"], "Ports go from 1 to 65535"),
        (["80", "--expires", "0"], "--expires takes"),
        (["80", "--expires", "366d"], "--expires takes"),
        (["80", "--allow-address", "10.0.0.0/33"], "is no address or range"),
        (["80", "--allow-address", ""], "is no address or range"),
        (["80", "--bearer", "--passthrough"], "cannot check a token"),
        (["80", "--bearer", "--basic", "a"], "either --bearer or --basic"),
        (["80", "--secret-file", "-"], "either --bearer or --basic"),
        (["80", "--basic", "a:password"], "only a user name"),
        (["80", "--bearer", "--secret-file", "-"], "of 12 to 512 bytes"),
    ],
)
def test_bad_requests_name_their_cause(common, arguments, message):
    assert message in common.hub.ctl("share", "--persist", *arguments, stdin="short", status=2).stderr
    assert not [each for each in common.hub.json("shares")["shares"] if each["persist"]]


def test_a_misspelt_restriction_on_the_bus_shares_nothing(common):
    call = ["call", "xyz.nfltr.Hub1", "/xyz/nfltr/Hub1", "xyz.nfltr.Shares1", "StoreShare", "s"]
    for wrong in {"baerer": "x"}, {"allowed_addresses": "10.0.0.1"}, {"bearer": None}:
        request = json.dumps({"request_id": "0" * 32, "target": "80", "lifetime_ms": 1000, **wrong})
        assert "unknown or of the wrong type" in common.hub.busctl("hub", *call, request).stderr

    def store(**more):
        request = {"request_id": "1" * 32, "target": "80", "lifetime_ms": 60_000, **more}
        return common.hub.busctl("hub", *call, json.dumps(request))

    (url,) = {re.search(r"https:[^,]*", store().stdout)[0] for _ in range(2)}
    assert "Another share has this request_id" in store(bearer="a new restriction").stderr
    assert common.hub.json("shares", "--remove", re.search("[0-9a-f]{32}", url)[0]) == {"removed": 1}


@both_versions
def test_a_shares_host_serves_nothing_of_the_relay(common, share, version):
    visitor, relay = share(version=version), Curl.with_key(common, None, version)
    nobody = "0" * 32 + ".share.localhost"
    for path in "/owner/", "/healthz", "/v1/presence":
        assert visitor(path).json()["line"] == f"GET {path} HTTP/1.1"
        assert relay(path, "-H", f"Host: {visitor.host.upper()}.").json()["line"] == f"GET {path} HTTP/1.1"
        assert visitor(path, "-H", f"Host: 127.0.0.1:{common.port}").status == 421
        for host in nobody, "0" * 32 + ".elsewhere.test":
            assert relay(path, "-H", f"Host: {host}").body.startswith(b"No share is here.")
    assert relay("/owner/").headers["content-type"].startswith("text/html")

    assert grpc_refusal(common, "share.crt", visitor.host, "/grpc.health.v1.Health/Check") == "UNIMPLEMENTED"


@pytest.mark.parametrize("end", ["expiry", "removal", "interrupt", "revocation", "account"])
def test_its_end_cuts_what_is_in_flight(fleet, site, end):
    machine = fleet.add_node() if end == "revocation" else fleet.hub
    with foreground(machine, site.port, "--expires", "3s" if end == "expiry" else "1h") as (command, share):
        visitor = visitor_of(fleet, share)
        with visitor.stream("/silence", until=BEGUN) as curl:
            if end == "expiry":
                # The relay needs no help from the machine.
                machine["hub"].process.send_signal(signal.SIGSTOP)
            elif end == "removal":
                machine.ctl("shares", "--remove", share["url"])
            elif end == "interrupt":
                command.send_signal(signal.SIGINT)
            elif end == "revocation":
                fleet.hub.ctl("revoke", "node")
            else:
                fleet.relay.ctl("relay", "remove", "default")
            assert curl.wait(10) != 0

        assert visitor("/").status == 404
        fleet.hub["hub"].process.send_signal(signal.SIGCONT)
        assert site.resets.get(timeout=TIMEOUT) == "/silence"
        if end in ("expiry", "removal"):
            told = "".join(command.communicate(timeout=TIMEOUT))
            assert ("has expired" if end == "expiry" else "was removed") in told
            assert (command.returncode == 0, machine.json("shares")) == (end == "expiry", {"shares": []})
        if end == "interrupt":
            assert command.wait(TIMEOUT) == 0


def test_the_address_outlives_restarts_until_it_is_removed(fleet, node, site):
    url, token = node.ctl("share", "--persist", "--bearer", site.port).stdout.split()
    kept = visitor_of(fleet, {"url": url}, "-H", f"Authorization: Bearer {token}")
    assert token.encode() not in (node["node"].state / "shares").read_bytes()

    with foreground(node, site.port) as (_, share):
        held = visitor_of(fleet, share)
        for daemon in fleet.relay["relay"], node["node"]:
            daemon.kill()
            daemon.start()
            wait_until(lambda: kept("/").status == held("/").status == 200)
        assert Visitor({"url": url}, kept.certificate)("/").status == 401
        assert url in node.ctl("status").stdout and url in node.ctl("shares").stdout
        assert metric(node, "node_shares_served") == metric(fleet.relay, "relay_shares") == 2

    assert "no single share" in node.ctl("shares", "--remove", url[8:11], status=3).stderr
    node.ctl("shares", "--remove", url[8:14].upper())
    node["node"].restart()
    assert node.json("shares") == {"shares": []} and kept("/").status == 404

    (node["node"].state / "shares").write_text("damaged")
    node["node"].restart()
    assert node.json("shares") == {"shares": []} and "Make the shares again" in node["node"].log()


def test_a_change_of_the_clock_never_prolongs_a_share(fleet, site):
    persist(fleet, fleet.hub, site)
    shift_clock(fleet.hub["hub"])
    wait_until(lambda: fleet.hub.json("shares") == {"shares": []})

    persist(fleet, fleet.hub, site, "--expires", "1h")
    fleet.hub["hub"].restart()
    assert 3_500_000 < fleet.hub.json("shares")["shares"][0]["expires_in_ms"] <= 3_600_000


def test_up_shares_under_localhost_from_either_daemon(bare_fleet, site):
    machine = bare_fleet.machine("m")
    with up(machine, "--harness", "shell", "--allow-all-tools"):
        urls = [
            machine.ctl("share", "--persist", site.port, "--as", each).stdout.strip()
            for each in ("hub", "node")
        ]
        listed = machine.json("shares")["shares"]
        assert [each["url"] for each in listed] == urls

        for each in reversed(listed):
            curl = Curl(each["url"], "-k", "--pinnedpubkey", f"sha256//{each['pin']}")
            assert curl("").status == 200
            machine.ctl("shares", "--remove", each["name"])
            assert curl("").status == 404


def test_only_machines_share_and_only_so_many(fleet, site):
    fleet.hub.ctl("key", "add", "script", "-o", fleet.directory / "key")
    key = ("authorization", re.search(r"Bearer \w+", (fleet.directory / "key").read_text())[0])
    refusal = grpc_refusal(fleet, "tls.crt", "127.0.0.1", "/nfltr.share.v1.Shares/Serve", key)
    assert refusal == "PERMISSION_DENIED"

    for _ in range(32):
        persist(fleet, fleet.hub, site)
    assert "may have 32 shares" in fleet.hub.ctl("share", site.port, status=None).stderr


def test_the_domain_and_its_certificate_follow_the_configuration(fleet, site):
    def configure(**settings):
        fleet.relay.configure("relay", Address=f"relay.test:{fleet.port}", **settings)
        return reload(fleet.relay["relay"])

    assert configure()
    assert "set ShareDomain=" in fleet.hub.ctl("share", site.port, status=3).stderr

    certificate, key = make_certificate(fleet.directory, "wildcard", "DNS:*.shares.test")
    files = {"ShareCertificate": certificate, "SharePrivateKey": key}
    assert not configure(ShareDomain="other.test", **files) and not configure(ShareDomain="127.0.0.1")
    assert "is not a certificate for *.other.test" in fleet.relay["relay"].log()

    assert configure(ShareDomain="*.Shares.Test", **files)
    share = fleet.hub.json("share", "--persist", site.port)
    assert share["url"].endswith(f".shares.test:{fleet.port}/") and share["pin"] is None
    assert "permissions-policy" not in Visitor(share, certificate)("/").headers

    make_certificate(fleet.directory, "wildcard", "DNS:*.shares.test")
    assert Visitor(share, certificate).run("/") != 0 or "new certificate" in fleet.relay["relay"].log()
    assert reload(fleet.relay["relay"]) and Visitor(share, certificate)("/").status == 200

    with foreground(fleet.hub, site.port) as (command, _):
        assert configure(ShareDomain="moved.test")
        assert any("has moved to" in line and "moved.test" in line for line in command.stdout)
    wait_until(lambda: "moved.test" in fleet.hub.json("shares")["shares"][0]["url"])
    moved = fleet.hub.json("shares")["shares"][0]
    assert visitor_of(fleet, moved)("/", "--pinnedpubkey", f"sha256//{moved['pin']}").status == 200


def test_passthrough_leaves_tls_to_the_machine(common, share, site):
    certificate, key = make_certificate(common.directory, "own", "DNS:*.tls.share.localhost")
    site.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    site.tls.load_cert_chain(certificate, key)
    visitor = Visitor(share("--passthrough", "--allow-address", "127.0.0.1").share, certificate)

    assert dict(visitor("/", "--tls-max", "1.2").json()["headers"])["host"] == visitor.authority
    assert visitor("/blocks/100").body == BLOCK * 100
    assert visitor.run("/", "--interface", "127.0.0.2") != 0 and len(site.requests) == 2

    # The relay's own names work on, and get no request for this one.
    relay = Curl.with_key(common, None)
    assert (relay("/readyz").status, relay("/", "-H", f"Host: {visitor.host}").status) == (200, 421)

    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = visitor.context().wrap_bio(incoming, outgoing, server_hostname=visitor.host)
    with pytest.raises(ssl.SSLWantReadError):
        tls.do_handshake()
    hello = outgoing.read()[5:]
    records = b"".join(b"\x16\x03\x01" + len(part).to_bytes(2) + part for part in (hello[:60], hello[60:]))
    with socket.create_connection(("127.0.0.1", common.port), TIMEOUT) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start, end in (0, 1), (1, 65), (65, 200), (200, None):
            plain.sendall(records[start:end])
            time.sleep(0.05)
        while not tls.cipher() or not tls.version():
            incoming.write(plain.recv(len(BLOCK)) or pytest.fail("closed"))
            try:
                tls.do_handshake()
            except ssl.SSLWantReadError:
                continue

    with visitor.stream("/silence", until=BEGUN) as curl:
        common.hub.ctl("shares", "--remove", visitor.url.upper())
        assert curl.wait(TIMEOUT) != 0
    assert visitor.run("/", "--insecure") == 35


def test_shares_work_behind_nginx(bare_fleet, site):
    async def talk(visitor):
        async with visitor.websocket() as peer:
            await peer.send("hello")
            return await peer.recv()

    with closing(Nginx(bare_fleet.directory / "nginx")) as nginx:
        bare_fleet.start_relay(Address=f"127.0.0.1:{nginx.port}", ShareDomain="example-shares.net")
        state = bare_fleet.relay["relay"].state
        wait_until((state / "share.crt").exists)
        nginx.start(state, bare_fleet.port, with_shares=True)
        visitor, data = persist(bare_fleet, bare_fleet.add_owner(), site), os.urandom(2 * MIB)

        site.echo_websockets()
        assert asyncio.run(asyncio.wait_for(talk(visitor), TIMEOUT)) == "hello"
        for version in VERSIONS:
            assert (
                visitor("/owner/", version, body=data).json()["sha256"] == hashlib.sha256(data).hexdigest()
            )
            with visitor.stream("/silence", version, until=BEGUN):
                pass
            assert site.resets.get(timeout=TIMEOUT) == "/silence"


ASK_FOR_PASSKEY = f"""navigator.credentials
    .get({{publicKey: {{rpId: "{HOST}", challenge: new Uint8Array(32)}}}})
    .then(() => "given", (e) => e.message)"""


def test_a_browser_gets_page_events_and_socket_but_nothing_of_the_owners_page(bare_fleet, site):
    with closing(Browser()) as browser:
        bare_fleet.start_relay()
        bare_fleet.relay["relay"].stop()
        files = {"Certificate": browser.certificate, "PrivateKey": browser.key, "Pin": "yes"}
        bare_fleet.relay.configure("relay", Address=f"127.0.0.1:{bare_fleet.port}", **files)
        bare_fleet.relay["relay"].start()
        hub = bare_fleet.add_owner()
        bare_fleet.relay.configure("relay", Address=f"{HOST}:{bare_fleet.port}", **files)
        assert reload(bare_fleet.relay["relay"])

        url, page = (
            hub.json("share", "--persist", site.port)["url"],
            f"https://{HOST}:{bare_fleet.port}/owner/",
        )
        assert url.endswith(f".{HOST}:{bare_fleet.port}/")
        site.echo_websockets()
        site.events.put("an event")
        head = (
            f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\nSet-Cookie: a=1; Path=/; Domain={HOST}\r\n\r\n"
        )
        body = """
            <body>shared <script>
            new EventSource("/events").onmessage = (e) => document.body.append(e.data);
            const socket = new WebSocket(`wss://${location.host}/socket`);
            socket.onopen = () => socket.send(" an echo ");
            socket.onmessage = (e) => document.body.append(e.data);
            </script>"""
        site.answers["page"] = (head + body).encode()

        tab = browser.new_device()
        tab.open(url + "raw/page")
        for text in "shared", "an event", "an echo":
            tab.await_text(text)
        assert tab.evaluate("localStorage.a = 1; document.cookie") == "a=1"
        assert tab.evaluate(f"fetch('{page}').then(() => 'read', () => 'blocked')") == "blocked"
        assert "not enabled in this document" in tab.evaluate(ASK_FOR_PASSKEY)

        # One certificate covers both, so the browser may try the share's connection first.
        tab.open(page)
        wait_until(lambda: tab.text() and "shared" not in tab.text())
        assert tab.evaluate("[location.href, document.cookie, localStorage.a ?? null]") == [page, "", None]
        assert "nfltr" in tab.evaluate("document.title") and "/owner/" not in site.requests
