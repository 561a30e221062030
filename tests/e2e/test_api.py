"""What all of the relay's plain HTTP routes have in common."""

import socket
from contextlib import closing

import pytest

from support import http2
from support.fleet import TIMEOUT
from support.plain import VERSIONS, Curl


LABELS = "/v1/presence/labels"


@pytest.fixture(params=VERSIONS)
def curl(request, bare_fleet, join):
    return Curl.with_key(bare_fleet, join("node").key, request.param)


def test_failure_has_a_status_a_header_and_a_json_body(bare_fleet, curl):
    for key in None, bytes(32):
        answer = Curl.with_key(bare_fleet, key, curl.options[-1])("/v1/presence")
        assert (
            answer.refusal() == (401, "UNAUTHENTICATED") and answer.headers["www-authenticate"] == "Bearer"
        )
        assert (b"Authorization: Bearer" in answer.body) == (key is None)

    for path in "/v1/nothing", "/v1/presence/", "/v1//presence":
        assert curl(path).refusal() == (404, "UNIMPLEMENTED")
    answer = curl(LABELS)
    assert (answer.refusal(), answer.headers["allow"]) == ((405, "UNIMPLEMENTED"), "POST")

    head = curl("/v1/identity", "--head")
    assert (head.status, head.body, head.headers["cache-control"]) == (200, b"", "no-store")
    assert int(head.headers["content-length"]) == len(curl("/v1/identity").body)


def test_fields_come_from_the_body_and_the_query(curl):
    assert curl(LABELS, body='\ufeff{"set": {"a": "é", "b": ""}, "remove": null}\r\n'.encode()).json()[
        "labels"
    ] == {"a": "é", "b": ""}
    assert curl(LABELS + "?set.c=x+y%2B&remove=a&remove=b&", "-X", "POST").json()["labels"] == {"c": "x y+"}
    chunked = curl(LABELS + "?remove=c", "-H", "Transfer-Encoding: chunked", body={"set": {"d": "1"}})
    assert chunked.json()["labels"] == {"d": "1"}


def test_bad_request_is_refused_with_its_cause_and_changes_nothing(curl):
    for path, body, cause in [
        ("/v1/presence?label=a", None, b"This takes: labels, page."),
        ("/v1/presence?labels=a", None, b"after a dot"),
        ("/v1/presence?labels.a=1&labels.a=2", None, b"only once"),
        ("/v1/presence?labels.a=%00", None, b"NUL"),
        ("/v1/presence?labels.a=%ff", None, b"UTF-8"),
        *((f"/v1/presence/events?wait_ms={n}", None, b"whole number") for n in ("-1", "1.5", "", 2**32)),
        (LABELS, b"set=a", b"Not valid JSON"),
        (LABELS, [], b"JSON object"),
        (LABELS, {"set": {"a": 1}}, b"a string"),
        (LABELS, {"set": {"a": "b\0c"}}, b"NUL"),
        (LABELS, {"set": {"a\0b": "c"}}, b"NUL"),
        (LABELS, {"set": {"a": "b"}, "remove": "c"}, b"an array"),
        (LABELS, b"[" * 30000, b"nesting"),
    ]:
        answer = curl(path, body=body)
        assert answer.refusal() == (400, "INVALID_ARGUMENT") and cause in answer.body, (path, answer)
    assert curl("/v1/presence").json()["peers"][0]["labels"] == {}


def test_body_past_the_limit_is_refused_before_it_has_come(bare_fleet, curl, owner):
    assert curl(LABELS, body=b"{}".ljust(32768)).status == 200
    for options in [], ["-H", "Transfer-Encoding: chunked"]:
        assert curl(LABELS, *options, body=b"{}".ljust(32769)).refusal() == (413, "LIMIT_EXCEEDED")

    assert curl("/v1/presence?".ljust(2049, "&")).refusal() == (414, "LIMIT_EXCEEDED")

    context = http2.client_context()
    context.set_alpn_protocols(["http/1.1"])
    head = f"POST {LABELS} HTTP/1.1\r\nHost: relay\r\nAuthorization: {owner.authorization}\r\n"
    with closing(
        context.wrap_socket(socket.create_connection(("127.0.0.1", bare_fleet.port), TIMEOUT))
    ) as raw:
        raw.sendall(f"{head}Content-Length: {1 << 40}\r\n\r\n".encode())
        assert raw.recv(100).startswith(b"HTTP/1.1 413 ")


def test_plain_requests_count_against_the_machines_calls_or_a_strangers(bare_fleet, join):
    def get(raw, path):
        raw.stream += 2
        fields = {**http2.request_fields(path, raw.key), ":method": "GET", "content-type": "text/plain"}
        return http2.headers(raw.stream, fields, http2.END_STREAM)

    node = join("node")
    watch = f"/v1/presence/events?wait_ms=25000&cursor={node.call('List').cursor}"
    with closing(http2.RawClient(bare_fleet.port, node.key)) as raw:
        raw.send(*(get(raw, watch) for _ in range(256)))
        assert b"LIMIT_EXCEEDED" in raw.expect(http2.DATA, raw.stream)[3]
        assert Curl.with_key(bare_fleet, node.key)("/v1/identity").refusal() == (429, "LIMIT_EXCEEDED")

    with closing(http2.RawClient(bare_fleet.port)) as stranger:
        assert stranger.is_cut_off_by(get(stranger, "/v1/presence") for _ in range(200))
