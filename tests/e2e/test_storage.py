"""A store that is damaged, newer or on a failing disk stops its daemon. An older one opens whole."""

import itertools
import os
import signal
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from support.fleet import Daemon, Hub, TIMEOUT, daemon_of, wait_until
from support.preload import preload_faults
from support.wire import identity_of

PERMANENT = 78
PAGE = 4096
FILES = {"hub": "hub.db", "node": "ledger.db", "relay": "relay.db"}
OLD_STORES = sorted(Path(__file__).with_name("stores").glob("*.sql"))

every_daemon = pytest.mark.parametrize("name", FILES)


def store_of(daemon):
    return daemon.state / FILES[daemon.name]


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def contents(daemon):
    """An empty log is the same as none."""
    files = [path for path in daemon.state.iterdir() if path.is_file()]
    return {
        path.name: path.read_bytes() for path in files if path.stat().st_size or path == store_of(daemon)
    }


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def spoil_table(path, table):
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as db:
        ((root,),) = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", [table])
    overwrite(path, (root - 1) * PAGE, b"\xa5" * PAGE)


def leave_in_log(path, script):
    """As a process does that is killed after its commit."""
    log = Path(f"{path}-wal")
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
        saved = path.read_bytes(), log.read_bytes()
    path.write_bytes(saved[0])
    log.write_bytes(saved[1])


def assert_refused(daemon, *words):
    before = contents(daemon)
    daemon.log_path.write_text("")
    assert daemon.start().process.wait(TIMEOUT) == PERMANENT, daemon.log()
    assert all(str(word) in daemon.log() for word in words), daemon.log()
    assert contents(daemon) == before


@every_daemon
def test_a_damaged_or_newer_store_stops_its_daemon_and_is_left_alone(fleet, hub, node, name):
    hub.run("echo first")
    daemon = daemon_of(fleet, node, name)
    path, log = store_of(daemon), Path(f"{store_of(daemon)}-wal")
    daemon.stop()
    sound = path.read_bytes()
    table, inner_table, nonsense = {
        "hub": (
            "agents",
            "pieces",
            [
                "UPDATE turns SET state = 9",
                "UPDATE completions SET state = -1",
                "DELETE FROM turns; DELETE FROM completions",
            ],
        ),
        "node": ("turns", "berths", ["DELETE FROM ledger"]),
        "relay": ("machines", "invitations", ["UPDATE machines SET role = 'king'"]),
    }[name]

    def restore(script="CREATE TABLE only_in_the_log (a)"):
        path.write_bytes(sound)
        log.unlink(missing_ok=True)
        if script:
            leave_in_log(path, script)

    for script in f"DROP TABLE {table}", "PRAGMA user_version = -1", *nonsense:
        restore(script)
        assert_refused(daemon, path, "is damaged", "backup")
    for script, spoil in [
        (None, lambda: overwrite(path, 0, b"not a database, " * 8)),
        (None, lambda: os.truncate(path, 2 * PAGE)),
        (None, lambda: os.truncate(path, 0)),
        ("VACUUM", lambda: os.truncate(path, 0)),
        ("CREATE TABLE more (a)", lambda: spoil_table(path, inner_table)),
    ]:
        restore(script)
        spoil()
        assert_refused(daemon, path, "is damaged", "backup")

    restore("PRAGMA user_version = 1000")
    assert_refused(daemon, path, "newer nfltr", "Upgrade")
    path.unlink()
    assert_refused(daemon, path, "is missing")

    restore(None)
    daemon.start()
    assert hub.run("echo second")["text"] == "second\n"


def test_damage_found_later_stops_the_hub_before_it_answers(fleet, hub):
    agent, daemon = hub.run("echo first")["agent_id"], hub["hub"]
    # These push the first answer out of the log, and out of SQLite's cache.
    for _ in "12":
        hub.ctl("spawn", "--wait", "seq 500000")
    overwrite(store_of(daemon), PAGE, bytes(store_of(daemon).stat().st_size - PAGE))

    with hub.popen("logs", agent) as reading:
        assert daemon.process.wait(TIMEOUT) == PERMANENT
        reading.kill()
        assert reading.stdout.read() == ""
    assert "hub.db is damaged" in daemon.log()
    assert_refused(daemon, "hub.db is damaged")


def test_a_node_that_cannot_read_its_ledger_launches_nothing(fleet, hub, node):
    gate, daemon = fleet.gate(), node["node"]
    daemon.stop()
    execute(store_of(daemon), "DROP TABLE berths")
    daemon.start()
    hub.spawn(gate.script)

    assert daemon.process.wait(TIMEOUT) == PERMANENT
    assert "ledger.db is damaged" in daemon.log() and "Launching" not in daemon.log()
    assert gate.runs() == 0


@pytest.mark.parametrize("name", ["hub", "node"])
def test_a_damaged_identity_stops_its_daemon_and_is_left_alone(fleet, hub, node, name):
    daemon = daemon_of(fleet, node, name)
    daemon.stop()
    path, identity = daemon.state / "identity", identity_of(daemon)
    sound = path.read_bytes()

    for damaged in b"", sound[:200], sound.replace(identity.relay_key, bytes(32)):
        path.write_bytes(damaged)
        assert_refused(daemon, path, "is damaged", "join again")

    # As it was written before it had one.
    identity.ClearField("checksum")
    path.write_bytes(identity.SerializeToString())
    daemon.start()
    assert hub.run("echo again")["text"] == "again\n"


def test_up_ends_rather_than_restart_a_daemon_with_a_damaged_store(bare_fleet):
    machine = bare_fleet.machine("up")
    path = machine.directory / "state" / "hub" / "hub.db"
    path.parent.mkdir(0o700)
    path.write_bytes(b"garbage " * 1000)

    result = machine.ctl("up", "--harness", "shell", "--allow-all-tools", status=None)
    assert result.returncode != 0 and result.stderr.count(f"{path} is damaged") == 1


def restart_with_faults(fleet, daemon):
    plan = preload_faults(daemon)
    daemon.restart()
    fleet.hub.run("true")
    return plan


@pytest.mark.parametrize("name", ["hub", "node"])
def test_a_failed_sync_stops_the_daemon_and_the_turn_runs_at_most_once(fleet, hub, node, name):
    daemon, gate = daemon_of(fleet, node, name), fleet.gate()
    plan = restart_with_faults(fleet, daemon)
    gate.open()
    plan.write_text("sync -wal 1")

    with hub.popen("--json", "spawn", "--wait", gate.script) as waiting:
        assert daemon.process.wait(TIMEOUT) == 1
        assert f"Cannot sync {store_of(daemon)}" in daemon.log()
        assert (waiting.poll(), gate.runs()) == (None, 0)
        plan.unlink()
        daemon.start()
        answer, _ = waiting.communicate(timeout=TIMEOUT)

    # A node that finds the commit cannot know that it launched nothing.
    assert gate.runs() == ("node_lost" not in answer) and (name == "node" or waiting.returncode == 0)


def test_a_relay_whose_sync_fails_hands_out_no_invitation(fleet, hub):
    daemon = fleet.relay["relay"]
    restart_with_faults(fleet, daemon).write_text("sync -wal 1")

    assert hub.json("invite", "second", status=None)["error"]["code"] == "stream_error"
    assert daemon.process.wait(TIMEOUT) == 1 and f"Cannot sync {store_of(daemon)}" in daemon.log()


def test_a_failed_sync_in_a_checkpoint_stops_the_hub_and_loses_nothing(fleet, hub):
    daemon = hub["hub"]
    plan = restart_with_faults(fleet, daemon)
    plan.write_text("sync hub.db 1")

    with hub.popen("spawn", "--wait", "seq 1000000") as waiting:
        assert daemon.process.wait(TIMEOUT) == 1 and "Cannot sync" in daemon.log()
        # What it left in the log may not be on the disk, so it does not serve until that is synced.
        assert daemon.start().process.wait(TIMEOUT) == 1
        plan.unlink()
        daemon.start()
        assert waiting.communicate(timeout=TIMEOUT)[0].split() == [str(n + 1) for n in range(1000000)]


def test_an_exceeded_quota_is_a_full_disk(fleet, hub):
    plan = restart_with_faults(fleet, hub["hub"])
    plan.write_text("quota -wal 1")
    assert hub.json("spawn", "true", status=3)["error"]["code"] == "storage_full"
    assert len(hub.json("list")["agents"]) == 1

    plan.unlink()
    assert hub.run("echo again")["text"] == "again\n"


def test_a_checkpoint_that_finds_no_room_loses_nothing(fleet, hub):
    plan = restart_with_faults(fleet, hub["hub"])
    plan.write_text("quota hub.db 1")
    agent = hub.spawn("seq 1000000")
    hub.await_log(agent, "1000000")

    hub["hub"].kill()
    hub["hub"].start()
    assert hub.ctl("wait", agent).stdout.split()[-1000000:] == [str(n + 1) for n in range(1000000)]


def test_a_node_whose_ledger_has_no_room_launches_nothing_and_keeps_its_turn(fleet, hub, node):
    plan = restart_with_faults(fleet, node["node"])
    running, later = fleet.gate("running"), fleet.gate("later")
    agents = [hub.spawn(running.script)]
    hub.await_log(agents[0], "started")

    plan.write_text("quota -wal 1")
    agents.append(hub.spawn(later.script))
    wait_until(lambda: "ledger.db is full" in node["node"].log())
    running.open()
    later.open()
    assert hub.wait(agents[0])[0]["text"] == "done\n"
    assert hub.wait(agents[1])[0]["reason"] == "storage_full" and later.runs() == 0

    plan.unlink()
    # It refuses for some seconds more.
    wait_until(lambda: hub.run("echo again", status=None)["text"] == "again\n" or time.sleep(0.5))
    assert running.runs() == 1


def test_a_hub_that_can_write_nothing_still_lists_and_does_not_spin(fleet, hub):
    """The timeout falls due again after each rollback."""
    daemon, plan = hub["hub"], restart_with_faults(fleet, hub["hub"])
    agent = hub.spawn("true", "--machine", "absent", "--timeout", "2s")
    plan.write_text("quota -wal 1")
    wait_until(lambda: "is full" in daemon.log())

    def lists():
        return agent in [each["agent_id"] for each in hub.json("list", status=None).get("agents", [])]

    wait_until(lists)
    assert daemon.log().count("is full") == 1
    plan.unlink()
    wait_until(lambda: hub.json("wait", agent, status=None).get("completions"))


def rows(path, columns=None):
    """Returns the columns of each table, and what they hold."""
    with closing(sqlite3.connect(path)) as db:
        tables = db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
        columns = columns or {
            table: ", ".join(row[1] for row in db.execute(f"PRAGMA table_info({table})"))
            for table, in tables
        }
        return columns, {
            table: set(db.execute(f"SELECT {names} FROM {table}")) for table, names in columns.items()
        }


def daemon_for_old_store(bare_fleet, dump):
    (name,) = [name for name, file in FILES.items() if dump.name.startswith(Path(file).stem)]
    machine = bare_fleet.machine(name, Hub)
    sockets = [socket.create_server(("127.0.0.1", 0))] if name == "relay" else []
    daemon = machine.daemons[name] = Daemon(machine, name, *sockets)
    daemon.state.mkdir(0o700)
    return daemon


def load_dump(daemon, dump):
    for path in daemon.state.glob("*.db*"):
        path.unlink()
    execute(store_of(daemon), "PRAGMA journal_mode = WAL;" + dump.read_text())


def comes_up(daemon):
    """Starts it, and returns whether it answered or died first."""
    daemon.start()
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(str(daemon.socket_path))
        probe.sendall(b"\0AUTH\r\n")
        probe.settimeout(0.02)
        for _ in range(TIMEOUT * 50):
            try:
                return bool(probe.recv(1))
            except TimeoutError:
                if daemon.process.poll() is not None:
                    return False
    pytest.fail("it neither answered nor died")


@pytest.mark.parametrize("dump", OLD_STORES, ids=lambda path: path.stem)
def test_an_old_store_opens_whole_wherever_its_migration_crashes(bare_fleet, dump):
    daemon = daemon_for_old_store(bare_fleet, dump)
    plan = preload_faults(daemon)

    for suffix in "-wal", ".db":
        for call in itertools.count(1, 3):
            load_dump(daemon, dump)
            columns, before = rows(store_of(daemon))
            plan.write_text(f"crash {suffix} {call}")
            has_survived = comes_up(daemon)
            plan.unlink()
            if not has_survived:
                assert daemon.process.returncode == -signal.SIGKILL and comes_up(daemon)

            assert daemon.stop() == 0
            assert rows(store_of(daemon), columns)[1] == before
            if has_survived:
                break


def test_a_hub_delivers_what_an_old_store_holds(bare_fleet):
    dump = OLD_STORES[0].with_name("hub-1.sql")
    daemon = daemon_for_old_store(bare_fleet, dump)
    load_dump(daemon, dump)
    hub = daemon.start().machine

    (completion,) = hub.wait()
    assert (completion["seq"], completion["turn"], completion["partial_answer"]) == (3, 2, "second\n")
    assert "+edit" in hub.ctl("diff", completion["agent_id"]).stdout
    assert len(hub.json("list")["agents"]) == 3
