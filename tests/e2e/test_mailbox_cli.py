"""`nfltrctl mailbox`, and what a script's key may do."""

import os

from support.fleet import wait_until
from support.footprint import MIB
from support.mailboxes import number

USAGE, REFUSED, NOTHING = 2, 3, 4


def test_append_pull_ack_list_and_delete(fleet):
    ctl, binary = fleet.hub.ctl, os.urandom(MIB)
    first = ctl("mailbox", "append", "jobs", "one", "--idempotency-key", "k", "--ttl", "1h").stdout
    assert ctl("mailbox", "append", "jobs", "again", "--idempotency-key", "k").stdout == first
    ctl("mailbox", "append", "jobs", "-", stdin="two\n")
    assert ctl("mailbox", "list").stdout.split()[3:] == ["jobs", "2", "7"]

    pulled = ctl("mailbox", "pull", "jobs")
    assert pulled.stdout == "one\ntwo\n" and f"{first.strip()} from owner:" in pulled.stderr
    (oldest,) = fleet.hub.json("mailbox", "pull", "jobs", "--max", "1")["envelopes"]
    assert (oldest["delivery_count"], oldest["expires_unix_usec"] - oldest["received_unix_usec"]) == (
        2,
        3600e6,
    )
    assert ctl("mailbox", "pull", "jobs", "--after", first).stdout == "two\n"
    assert fleet.hub.json("mailbox", "ack", "jobs", first) == {"removed": 1}

    ctl("mailbox", "delete", "jobs")
    ctl("mailbox", "append", "jobs", "-", stdin=binary)
    assert ctl("mailbox", "pull", "jobs", "--max", "1", "--ack", stdin=b"").stdout == binary
    assert ctl("mailbox", "pull", "jobs", "--wait", "50ms", status=NOTHING).stdout == ""


def test_a_pull_acknowledges_only_what_it_has_written(fleet):
    fleet.hub.ctl("mailbox", "append", "jobs", "precious")
    with open("/dev/full", "w") as full:
        assert fleet.hub.ctl("mailbox", "pull", "jobs", "--ack", stdout=full, status=None).returncode != 0
    assert fleet.hub.ctl("mailbox", "pull", "jobs").stdout == "precious\n"


def test_a_waiting_pull_rides_out_a_restart_of_the_relay(fleet):
    key = fleet.directory / "key"
    fleet.hub.ctl("key", "add", "ci", "--output", key)
    with fleet.machine("elsewhere").popen(
        "mailbox", "pull", "jobs", "--wait", "30s", "--key-file", key
    ) as pull:
        wait_until(lambda: number(fleet, "waiting_pulls") == 1)
        fleet.relay["relay"].restart()
        fleet.hub.ctl("mailbox", "append", "jobs", "news", "--key-file", key)
        assert pull.communicate()[0] == "news\n"


def test_bad_commands_are_refused_and_a_hubs_hooks_are_not_for_scripts(fleet):
    hub = fleet.hub
    for words in (
        ["append", "a b", "x"],
        ["append", "jobs", "x", "--ttl", "soon"],
        ["append", "jobs", "x", "--idempotency-key", ""],
        ["pull", "jobs", "--ack", "--after", "1"],
        ["ack", "jobs", "all"],
    ):
        hub.ctl("mailbox", *words, status=USAGE)
    assert "7 days" in hub.ctl("mailbox", "append", "jobs", "x", "--ttl", "8d", status=REFUSED).stderr
    hub.ctl("mailbox", "append", "jobs", "-", stdin=bytes(MIB + 1), status=REFUSED)
    assert hub.json("mailbox", "list") == {"mailboxes": []}

    hook = hub.json("hook", "add", "ci")["url"].rpartition("/")[2]
    assert hub.json("mailbox", "pull", f"hook:{hook}", status=REFUSED)["error"]["code"] == "NOT_FOUND"
