"""How the relay serves the owner's page to a stranger."""

from pathlib import Path

import pytest

from support.plain import VERSIONS, Curl

SOURCES = Path(__file__).resolve().parents[2] / "daemons" / "relay" / "page"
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
