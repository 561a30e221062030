"""`nfltrctl blob`, with a machine's own key and with a script's."""

import os
import random
import re
from contextlib import closing

import pytest

from support.blobs import BlobRelay, name_of
from support.fleet import TIMEOUT, wait_until
from support.footprint import MIB
from support.proxies import Link
from support.terminal import Terminal

DATA = random.Random(3).randbytes(9 * MIB + 5)
NAME = name_of(DATA)
USAGE, REFUSED, UNREACHABLE = 2, 3, 5


@pytest.fixture
def relay(fleet):
    relay = BlobRelay(fleet)
    relay.directory = relay.directory.with_name("default")
    return relay


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    return tmp_path / "data"


def through(fleet, link):
    """The options with which a script reaches the relay over that link."""
    path = fleet.directory / "script.key"
    path.write_text(fleet.hub.ctl("key", "add", "script").stdout.replace(f":{fleet.port}", f":{link.port}"))
    return "--key-file", path


def test_put_list_get_and_delete(fleet, file, tmp_path):
    hub, copy = fleet.hub, tmp_path / "copy"
    assert "no blobs" in hub.ctl("blob", "list").stderr
    result = hub.ctl("blob", "put", file)
    assert (result.stdout, result.stderr) == (f"{NAME}\n", "")
    for data in b"", b"\0piped\xff", DATA[: 2 * MIB]:
        name = hub.ctl("blob", "put", "-", stdin=data).stdout.decode()
        assert hub.ctl("blob", "get", name, stdin=b"").stdout == data

    assert hub.json("blob", "get", f"sha256:{NAME.upper()}", "-o", copy)["size"] == len(DATA)
    assert copy.read_bytes() == DATA and sorted(os.listdir(tmp_path)) == ["copy", "data"]
    assert re.search(rf"{NAME} +9.0 MiB +[67]d", hub.ctl("blob", "list").stdout)
    assert hub.json("blob", "list")["used_bytes"] == len(DATA) + 2 * MIB + 7

    hub.ctl("blob", "delete", NAME)
    assert hub.json("blob", "get", NAME, "-o", copy, status=REFUSED)["error"]["code"] == "BLOB_NOT_FOUND"
    assert copy.read_bytes() == DATA and sorted(os.listdir(tmp_path)) == ["copy", "data"]


def test_mistakes_are_named(fleet, relay, file, tmp_path):
    hub = fleet.hub
    assert "No such file" in hub.ctl("blob", "put", tmp_path / "none", status=USAGE).stderr
    assert "Is a directory" in hub.ctl("blob", "put", tmp_path, status=USAGE).stderr
    assert "64 hexadecimal" in hub.ctl("blob", "get", "abc", status=USAGE).stderr
    assert "No such file" in hub.ctl("blob", "get", NAME, "-o", tmp_path / "a" / "b", status=USAGE).stderr
    relay.configure(BlobSizeMax="1M")
    assert "BlobSizeMax=" in hub.ctl("blob", "put", file, status=REFUSED).stderr


def test_get_trusts_neither_the_relay_nor_what_an_earlier_run_has_left(fleet, relay, file, tmp_path):
    hub, copy, left = fleet.hub, tmp_path / "copy", tmp_path / f".nfltr-{NAME}.part"
    hub.ctl("blob", "put", file)
    left.write_bytes(DATA[:-5])
    hub.ctl("blob", "get", NAME, "-o", copy)
    assert relay.metric("blob_sent_bytes_total") == 5 and copy.read_bytes() == DATA

    for spoilt in b"wrong", DATA + b"more":
        copy.unlink()
        left.write_bytes(spoilt)
        hub.ctl("blob", "get", NAME, "-o", copy)
        assert copy.read_bytes() == DATA

    copy.unlink()
    (relay.directory / NAME).write_bytes(b"x" + DATA[1:])
    for options in [], ["-o", copy]:
        assert b"damaged" in hub.ctl("blob", "get", NAME, *options, stdin=b"", status=REFUSED).stderr
    assert os.listdir(tmp_path) == ["data"]


@pytest.mark.parametrize("held", [DATA[: 5 * MIB + 1], bytes(MIB)], ids=["right", "wrong"])
def test_put_goes_on_from_the_parts_that_are_held(fleet, relay, file, held):
    fleet.hub.ctl("blob", "put", "-")
    relay.daemon.stop()
    (relay.directory / f"{NAME}.{len(DATA)}.{len(held)}.part").write_bytes(held)
    relay.start()

    fleet.hub.ctl("blob", "put", file)
    assert (relay.directory / NAME).read_bytes() == DATA
    assert not DATA.startswith(held) or relay.metric("blob_received_bytes_total") == len(DATA) - len(held)


def test_both_resume_by_themselves_when_the_relay_is_killed(fleet, relay, file, tmp_path):
    def survive(n_bytes, is_under_way, *arguments):
        link.hold_after = n_bytes
        with fleet.hub.popen("blob", *arguments, *options) as process:
            wait_until(is_under_way)
            relay.daemon.kill()
            link.hold_after = None
            relay.start()
            notes = process.communicate(timeout=TIMEOUT)[1]
        assert process.returncode == 0 and "Resuming." in notes and "MiB" not in notes, notes

    with closing(Link(fleet.port)) as link:
        options = through(fleet, link)
        # More than the first part of 4 MiB has to be under way, or that part may not be synced yet.
        survive(6 * MIB, lambda: relay.metric("blob_received_bytes_total") > 5 * MIB, "put", file)
        assert relay.metric("blob_received_bytes_total") <= len(DATA) - 4 * MIB

        left = tmp_path / f".nfltr-{NAME}.part"
        survive(MIB, lambda: left.exists() and left.stat().st_size, "get", NAME, "-o", tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == DATA and relay.metric("blob_sent_bytes_total") < len(DATA)

    link.listener.close()
    fleet.hub.ctl("blob", "put", file, *options, status=UNREACHABLE)


def test_a_terminal_shows_progress_and_obeys_no_blob(fleet, file):
    name = fleet.hub.ctl("blob", "put", "-", stdin="\033[2Jtext\n").stdout.strip()
    with closing(Link(fleet.port, rates=(8 * MIB, None))) as link, Terminal(fleet.hub) as terminal:
        terminal.type(f"nfltrctl blob put {file} --key-file {through(fleet, link)[1]}\n")
        terminal.await_text(" of 9.0 MiB")
        assert " of 9.0 MiB" not in terminal.await_text(NAME)
        assert "[2Jtext" in terminal.run(f"nfltrctl blob get {name}")
