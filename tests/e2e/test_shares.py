"""`nfltrctl share`: who may visit, at which address and for how long."""

import asyncio
import hashlib
import json
import os
import re
import signal
import socket
import ssl
import time
from contextlib import closing
from http.client import HTTPConnection

import grpc
import pytest

from support import http2
from support.browser import HOST, Browser
from support.certificates import make_certificate
from support.fleet import TIMEOUT, reload, up, wait_until
from support.footprint import MIB
from support.plain import VERSIONS, Curl
from support.preload import shift_clock
from support.proxies import Nginx
from support.shares import BEGUN, BLOCK, Visitor, foreground
from support.shares import metric, persist, start_request, visitor_of

both_versions = pytest.mark.parametrize("version", VERSIONS)


def grpc_refusal(fleet, certificate, host, method, *metadata):
    trust = grpc.ssl_channel_credentials((fleet.relay["relay"].state / certificate).read_bytes())
    with grpc.secure_channel(
        f"127.0.0.1:{fleet.port}", trust, [("grpc.ssl_target_name_override", host)]
    ) as relay:
        with pytest.raises(grpc.RpcError) as failure:
            relay.unary_unary(method)(b"", TIMEOUT, metadata)
    return failure.value.code().name


def test_the_command_tells_of_a_missing_server_and_takes_a_relative_path(common):
    path = os.path.relpath(common.directory / "missing.sock")
    with common.hub.popen("share", f"unix:{path}", cwd=os.getcwd()) as command:
        try:
            assert visitor_of(common, {"url": command.stdout.readline().strip()})("/").status == 502
            assert any(re.search("Cannot connect to /.*missing.sock", line) for line in command.stderr)
        finally:
            command.kill()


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
