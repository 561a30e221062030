"""HTTP/1.1 at the relay's port, byte by byte. Blobs supply the bodies."""

import random
from contextlib import closing

from support import blobs, http2
from support.blobs import name_of, path_of
from support.fleet import wait_until
from support.footprint import KIB, MIB, forgo_quarantine, memory

relay, rpc, http1 = blobs.relay, blobs.rpc, blobs.http1

CHUNKED = "Transfer-Encoding: chunked"


def test_requests_follow_one_another_however_they_are_cut(http1):
    for seed, longest in enumerate([1, 7, 100, 10_000]):
        choose, peer = random.Random(seed), http1()
        plain, chunked = b"GET /a HTTP/1.1\r\n\r\n%d" % seed, b"hello, world %d" % seed
        text = b"".join(
            [
                peer.head("PUT", path_of(plain), f"content-LENGTH:\t{len(plain)} ", "Empty:") + plain,
                peer.head("PUT", path_of(chunked), CHUNKED),
                b"A;note=x\r\n%s\r\n4\r\n%s\r\n0\r\nLate: trailer\r\n\r\n\r\n"
                % (chunked[:10], chunked[10:]),
                peer.head("GET", f"https://relay{path_of(plain)}", "Connection: Upgrade", "Upgrade: h2c"),
                peer.head("GET", "/nothing"),
                peer.head("HEAD", path_of(chunked)),
                peer.head("GET", path_of(chunked), "Connection: close"),
            ]
        )
        while text:
            size = choose.randint(1, longest)
            peer.send(text[:size])
            text = text[size:]

        assert [peer.answer()[0] for _ in range(2)] == [201, 201]
        assert peer.answer()[2] == plain and peer.answer()[0] == 404 and peer.answer_head()[0] == 200
        assert peer.answer()[2] == chunked and peer.input.read() == b""


def test_a_body_is_invited_only_if_it_is_wanted(http1):
    def announce(size, verb="PUT", path=path_of(b"hi")):
        peer = http1()
        return peer.send(peer.head(verb, path, f"Content-Length: {size}", "Expect: 100-Continue"))

    assert announce(2**20 + 1, "POST", "/v1/mailboxes/jobs").refusal() == (413, "LIMIT_EXCEEDED")
    refused = announce(2**40)
    assert refused.refusal() == (413, "LIMIT_EXCEEDED") and refused.input.read() == b""
    invited = announce(2)
    assert invited.answer()[0] == 100 and invited.send(b"hi").answer()[0] == 201


def test_a_request_whose_end_is_in_doubt_ends_the_connection(http1, relay):
    body, good = b"2\r\nhi\r\n0\r\n\r\n", CHUNKED
    for headers, sent in [
        ([good, "Content-Length: 2"], body),
        (["Content-Length: 2", good], body),
        ([good, good], body),
        (["Transfer-Encoding: gzip, chunked"], body),
        (["Transfer-Encoding: xchunked"], body),
        (["Transfer-Encoding : chunked"], body),
        (["Transfer-Encoding:", " chunked"], body),
        ([f"A: b\n{good}"], body),
        ([f"A: b\r{good}"], body),
        (["Content-Length: 2", "Content-Length: 2"], b"hi"),
        (["Content-Length: 2, 2"], b"hi"),
        (["Content-Length: +2"], b"hi"),
        (["Content-Length:"], b""),
        (["Content-Length : 2"], b"hi"),
        ([f"Content-Length: {2**64 + 2}"], b"hi"),
        (["A: \0", "Content-Length: 2"], b"hi"),
        (["Content-Length: 2", "no colon"], b"hi"),
        ([good], b"2\nhi\r\n0\r\n\r\n"),
        ([good], b"2;a\nb\r\nhi\r\n0\r\n\r\n"),
        ([good], b"2\r\nhixx0\r\n\r\n"),
        ([good], b"0x2\r\nhi\r\n0\r\n\r\n"),
        ([good], b"10000000000000002\r\nhi\r\n0\r\n\r\n"),
    ]:
        peer = http1()
        peer.send(peer.head("PUT", path_of(b"hi"), *headers) + sent + peer.head("GET", "/healthz"))
        assert peer.answer()[0] == 400 and peer.input.read() == b"", (headers, sent)

    for line in (
        b"GET */healthz HTTP/1.1",
        b"GET /healthz HXYZ?1.1",
        b"GET /healthz HTTP/2.0",
        b"GET /healthz",
    ):
        assert http1().send(line + b"\r\n\r\n").answer()[0] == 400, line

    old = http1()
    assert old.send(old.head("PUT", path_of(b"hi"), good).replace(b"1.1", b"1.0") + body).answer()[0] == 400
    assert relay.files() == {}


def test_a_cut_body_is_not_a_whole_one(http1, relay):
    # What has arrived has the right hash.
    data = bytes(MIB)
    for header, sent in (f"Content-Length: {MIB + 1}", data), (CHUNKED, b"100000\r\n%s\r\n0\r\n" % data):
        peer = http1()
        peer.send(peer.head("PUT", path_of(data), header), sent)
        wait_until(relay.files)
        peer.close()
        relay.await_transfers(0)
        assert relay.files() == {}


def test_an_early_refusal_reaches_a_client_that_sends_its_whole_body_first(http1, relay):
    relay.configure(BlobSizeMax="1M")
    large = bytes(20 * MIB)
    assert http1().begin_put(large, len(large)).refusal() == (413, "LIMIT_EXCEEDED")
    assert http1(None).begin_put(large, len(large)).refusal() == (401, "UNAUTHENTICATED")


def test_a_strangers_body_in_http2_does_not_cost_it_its_answer(bare_fleet, owner):
    stranger = http2.RawClient(bare_fleet.port)
    stranger.expect(http2.SETTINGS)
    fields = {":method": "PUT", ":scheme": "https", ":authority": "relay", ":path": path_of(b"")}
    stranger.send(http2.headers(1, fields), *[http2.frame(http2.DATA, 1, bytes(16 * KIB))] * 32)
    assert b"UNAUTHENTICATED" in stranger.expect(http2.DATA, 1)[3]
    assert not stranger.is_cut_off_by([])
    assert stranger.is_cut_off_by([http2.frame(http2.DATA, 1, bytes(16 * KIB))] * 32)
    stranger.close()


def test_long_paths_and_headers_arrive_whole(http1, rpc):
    rpc.put(b"hi")
    peer, tags = http1(), '"x", ' * 2000 + f'"{name_of(b"hi")}"'
    assert peer.send(peer.head("GET", path_of(b"hi"), f"If-None-Match: {tags}")).answer()[0] == 304
    assert (
        peer.send(peer.head("GET", "/v1/blobs?" + f"after={'0' * 64}&" * 20 + "after=x")).answer()[0] == 400
    )
    assert peer.send(peer.head("GET", "/", "A: " + "a" * 16 * KIB)).answer()[0] == 431


def test_a_client_that_asks_without_reading_is_held_back(bare_fleet, http1, relay, rpc):
    rpc.put(bytes(KIB))
    forgo_quarantine(bare_fleet.relay, "relay")
    peer = http1(receive_buffer=4096)
    request = peer.head("GET", path_of(bytes(KIB)))
    peer.send(request).answer()
    before, n_sent = memory(relay.daemon), 0

    peer.socket.settimeout(0.5)
    try:
        while n_sent < 64 * MIB:
            n_sent += peer.socket.send(request * 80)
    except TimeoutError:
        pass
    assert n_sent < 64 * MIB and memory(relay.daemon) - before < 4 * MIB

    peer.close()
    wait_until(lambda: relay.metric("connections") <= 1)


def test_a_record_of_http2_may_unpack_to_only_so_many_headers(bare_fleet, owner):
    def is_cut_off_after(n_requests):
        peer = http2.RawClient(bare_fleet.port, owner.key)
        fields = {**http2.request_fields("Identify", owner.key), "padding": "x" * 3000}
        # Each field is put into HPACK's table once, and after that takes one byte.
        first = b"".join(b"\x40" + http2.hpack({name: value})[1:] for name, value in fields.items())
        again = bytes(range(0x80 + 61 + len(fields), 0x80 + 61, -1)) + b"\xbe" * 3
        peer.send(http2.frame(http2.HEADERS, 1, first, http2.END_HEADERS))
        peer.sync()
        requests = [
            http2.frame(http2.HEADERS, 3 + 2 * i, again, http2.END_HEADERS) for i in range(n_requests)
        ]
        with closing(peer):
            return peer.is_cut_off_by([b"".join(requests)])

    assert not is_cut_off_after(50) and is_cut_off_after(200)
