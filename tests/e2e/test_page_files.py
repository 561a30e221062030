"""How the relay serves the owner's page to a stranger."""

from contextlib import closing

import pytest

from support.http2 import DATA, END_STREAM, HEADERS, RST_STREAM, WINDOW_UPDATE, RawClient, frame, headers
from support.plain import VERSIONS, Curl
from support.source import SOURCE

SOURCES = SOURCE / "daemons" / "relay" / "page"
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
FILES = sorted(path for path in SOURCES.iterdir() if path.suffix in TYPES)


@pytest.mark.parametrize("version", VERSIONS)
def test_every_source_is_served_as_it_is_under_the_policy(fleet, version):
    curl = Curl.with_key(fleet, None, version)

    for path in FILES:
        answer = curl(f"/owner/{path.name}?x".replace("index.html", ""))
        assert (answer.status, answer.body) == (200, path.read_bytes())
        assert answer.headers["content-type"].partition(";")[0] == TYPES[path.suffix]
        assert answer.headers["x-content-type-options"] == "nosniff"

        policy = dict(each.split(" ", 1) for each in answer.headers["content-security-policy"].split("; "))
        assert policy.pop("require-trusted-types-for") == "'script'"
        assert set(policy.values()) == {"'none'", "'self'"}
        for directive in "default-src", "base-uri", "form-action", "frame-ancestors", "trusted-types":
            assert policy[directive] == "'none'"

    head = curl("/owner/main.js", "--head")
    assert (head.body, int(head.headers["content-length"])) == (b"", (SOURCES / "main.js").stat().st_size)
    moved = curl("/owner")
    assert (moved.status, moved.headers["location"]) == (308, "/owner/")
    for path in "tsconfig.json", "..", "../page.c", "%2e%2e%2fpage.c", "main.js/":
        assert curl(f"/owner/{path}", "--path-as-is").status == 404
    assert curl("/owner/", body=b"x").status == 404


def test_a_stranger_may_load_it_three_times_and_stall_or_leave_at_any_point(fleet):
    fields = {":method": "GET", ":scheme": "https", ":authority": "relay", ":path": "/owner/style.css"}
    streams = range(1, 2 * 3 * len(FILES), 2)

    with closing(RawClient(fleet.port, window=0)) as client:
        client.send(*(headers(stream, fields, END_STREAM) for stream in streams))
        client.expect(HEADERS, streams[-1])
        client.send(frame(RST_STREAM, 1, bytes(4)), frame(WINDOW_UPDATE, 3, (65535).to_bytes(4, "big")))

        body = b""
        while not (data := client.expect(DATA, 3))[1] & END_STREAM:
            body += data[3]
        assert body + data[3] == (SOURCES / "style.css").read_bytes()
        assert fleet.relay["relay"].stop() == 0
