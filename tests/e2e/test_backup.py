"""`nfltrctl backup` of running daemons, and `restore`."""

import os
import shutil
import signal
import sqlite3
import stat
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.fleet import Hub, up, wait_until

USAGE, REFUSED = 2, 3


@pytest.fixture
def file(bare_fleet):
    return bare_fleet.directory / "backup.tar.gz"


def move_to_a_new_machine(fleet, file):
    fleet.hub["hub"].kill()
    new = fleet.machine("new", Hub)
    assert new.json("restore", file) == {"daemons": ["hub"]}
    new.start("hub")
    return new


def test_a_lost_owner_comes_back_on_another_machine(fleet, hub, node, file):
    before, after = fleet.gate("before"), fleet.gate("after")
    unread, running = hub.spawn("echo unread"), hub.spawn(before.script)
    wait_until(lambda: hub.json("show", unread)["status"] == "completed")
    hub.await_log(running, "started")
    assert hub.json("backup", file) == {"daemons": ["hub"]}
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    later = hub.spawn(after.script)
    hub.await_log(later, "started")
    fleet.add_node("joined-since")
    new = move_to_a_new_machine(fleet, file)
    new.await_node("node")
    before.open(), after.open()

    results = {each["agent_id"]: (each["text"], each["redelivered"]) for each in new.wait("--all")}
    assert results == {unread: ("unread\n", True), running: ("done\n", False), later: ("done\n", False)}
    assert (before.runs(), after.runs()) == (1, 1)

    # It has the fleet key.
    fleet.add_node("third", owner=new)
    new.await_node("joined-since")
    assert new.json("revoke", "joined-since") == {"relay_confirmed": True}


def test_a_queued_turn_does_not_run_again_when_hub_and_relay_are_both_restored(fleet, file):
    hub, relay, gate, relay_file = fleet.hub, fleet.relay, fleet.gate(), fleet.directory / "relay.tar.gz"
    fleet.add_node(Labels="kind=other")
    spare = fleet.start_node("spare", Labels="kind=wanted")
    agent = hub.spawn(gate.script, "--label", "kind=wanted", "--timeout", "5m")
    token = hub.ctl("invite", "spare").stdout
    hub.ctl("backup", file)
    assert relay.json("backup", relay_file) == {"daemons": ["relay"]}

    gate.open()
    first = fleet.add_node("first", Labels="kind=wanted")
    assert hub.wait(agent)[0]["text"] == "done\n"
    first["node"].kill()

    relay["relay"].stop()
    relay.ctl("restore", "--force", relay_file)
    new = move_to_a_new_machine(fleet, file)
    relay["relay"].start()
    wait_until(lambda: "Connected to" in new["hub"].log())
    spare.ctl("node", "join", token)

    assert new.run("echo new", "--label", "kind=wanted")["text"] == "new\n"
    assert (new.json("show", agent)["machine"], gate.runs()) == (None, 1)


def test_a_backup_under_load_is_whole_and_the_hub_goes_on(fleet, hub, file):
    for _ in range(6):
        hub.run("#" * 4000000 + "\necho large")

    with ThreadPoolExecutor(2) as pool:
        answers = pool.map(lambda n: hub.run(f"echo {n}")["text"], range(40))
        hub.ctl("backup", file)
        assert list(answers) == [f"{n}\n" for n in range(40)]

    with tarfile.open(file) as archive:
        copy = fleet.directory / "hub.db"
        copy.write_bytes(archive.extractfile("./state/hub/hub.db").read())
    assert sqlite3.connect(copy).execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert not list(hub["hub"].state.glob("backup*")) and not list(fleet.directory.glob(".nfltr*"))
    assert move_to_a_new_machine(fleet, file).run("echo again")["text"] == "again\n"


def test_a_fleet_of_up_moves_through_a_pipe(bare_fleet):
    old, new = bare_fleet.machine("old", Hub), bare_fleet.machine("new", Hub)
    with up(old, "--harness", "shell", "--allow-all-tools", "--name", "old"):
        agent = old.run("echo kept")["agent_id"]
        backup = old.ctl("backup", "-", stdin=b"").stdout
        assert (
            b"End `nfltrctl up` first"
            in old.ctl("restore", "--force", "-", stdin=backup, status=REFUSED).stderr
        )

    new.ctl("restore", "-", stdin=backup)
    with up(new, "--harness", "shell", "--allow-all-tools", "--name", "new"):
        assert "kept" in new.ctl("show", agent).stdout
        assert new.run("true")["machine"] == "new"


def test_a_restore_loses_nothing_that_was_there(fleet, hub, file):
    hub.ctl("backup", file)
    hub["hub"].stop()
    state = hub["hub"].state
    before = {path.name: path.read_bytes() for path in state.iterdir()}
    whole, other = file.read_bytes(), fleet.directory / "other"

    assert "With --force" in hub.ctl("restore", file, status=REFUSED).stderr
    assert "holds no relay" in hub.ctl("restore", "--only", "relay", file, status=REFUSED).stderr
    holed = [
        whole[:at] + bytes(byte ^ 0x55 for byte in whole[at:][:8]) + whole[at:][8:]
        for at in range(20, len(whole) - 20, 97)
    ]
    for damaged in whole[:-20], b"", *holed:
        other.write_bytes(damaged)
        assert "Nothing was changed" in hub.ctl("restore", "--force", other, status=USAGE).stderr
    foreign = shutil.make_archive(other, "gztar", hub.directory / "config")
    assert "is not from `nfltrctl backup`" in hub.ctl("restore", "--force", foreign, status=USAGE).stderr
    assert list(state.parent.iterdir()) == [state]

    hub.configure("hub", LostAfterSec="7min")
    before["hub.conf"] = b"LostAfterSec=7min\n"
    hub.ctl("restore", "--force", file)
    (aside,) = state.parent.glob("hub.replaced-*")
    assert {path.name: path.read_bytes() for path in aside.iterdir()} == before


def test_a_failed_backup_keeps_the_last_one(fleet, hub, node, file):
    hub.ctl("backup", file)
    last = file.read_bytes()
    assert "No hub or relay is set up here" in node.ctl("backup", file, status=REFUSED).stderr
    assert "Cannot write in" in hub.ctl("backup", file / "below", status=None).stderr
    assert file.read_bytes() == last


def test_a_backup_is_private_when_redirected_and_replaces_only_a_regular_file(fleet, hub, file):
    with file.open("w") as output:
        file.chmod(0o644)
        hub.ctl("backup", "-", stdout=output)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and tarfile.is_tarfile(file)

    link, pipe = fleet.directory / "stdout", fleet.directory / "pipe"
    link.symlink_to("/proc/self/fd/1")
    os.mkfifo(pipe)
    for path in link, pipe:
        assert "give - for standard output" in hub.ctl("backup", path, status=USAGE).stderr
    assert link.is_symlink() and pipe.is_fifo()


def test_an_interrupted_backup_or_restore_leaves_no_keys_behind(fleet, hub, file):
    new = fleet.machine("new", Hub)
    hub["hub"].process.send_signal(signal.SIGSTOP)

    for machine, command, directory in [
        (hub, ["backup", file], file.parent),
        (new, ["restore", "-"], new.directory / "state"),
    ]:
        with machine.popen(*command, start_new_session=True) as process:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            wait_until(lambda: list(directory.glob(".nfltr*")) and children.read_text())
            os.killpg(process.pid, signal.SIGINT)
        wait_until(lambda: not list(directory.glob(".nfltr*")))
    assert not file.exists()


def test_a_restored_hub_takes_the_shells_proxy_and_readable_configuration(fleet, hub, file):
    drop_in = hub.directory / "config/hub.conf.d/mine.conf"
    drop_in.parent.mkdir()
    drop_in.touch(0o600)
    hub.ctl("backup", file)

    new = fleet.machine("new", Hub)
    new.ctl("restore", file, env={"HTTPS_PROXY": "http://proxy.test:3128"}, umask=0o077)
    config = new.directory / "config"
    assert "Proxy=http://proxy.test:3128" in (config / "network.conf").read_text()
    paths = "hub.conf.d", "hub.conf.d/mine.conf", "network.conf"
    assert [stat.S_IMODE((config / path).stat().st_mode) for path in paths] == [0o755, 0o644, 0o600]


def test_a_directory_whose_name_looks_like_a_pattern_keeps_its_configuration(bare_fleet, file):
    bare_fleet.start_relay("relay[1]")
    bare_fleet.relay.ctl("relay", "init")
    bare_fleet.relay.ctl("backup", file)
    with tarfile.open(file) as archive:
        assert "./config/relay.conf" in archive.getnames()
