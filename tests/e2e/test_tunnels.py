"""`expose`, `forward`, `dial` and `tunnels`, through the relay."""

import json
import os
import pty
import queue
import random
import re
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest

from support.fleet import TIMEOUT, Hub, up, wait_until
from support.footprint import allow_many_descriptors
from support.tunnels import (
    assert_leads_nowhere,
    assert_reset,
    connect,
    echoes,
    expose,
    forward,
    held,
    next_error,
    read_all,
    server,
    watched_echo,
)

USAGE, REFUSED, UNREACHABLE = 2, 3, 5


def buffered(machine):
    return int(re.search(r"(?m)^\w*tunnel_buffer_bytes (\d+)$", machine.ctl("metrics").stdout)[1])


def listed(machine):
    return [each for listing in machine.json("tunnels").values() for each in listing["tunnels"]]


def test_forward_and_dial_reach_what_is_exposed_until_ctrl_c(hub, node, port):
    data = random.Random(1).randbytes(8 << 20)

    with (
        held(node, "expose", "--name", "Echo", port) as exposure,
        held(hub, "forward", "NODE/echo") as carrier,
    ):
        assert exposure.first["address"] == "node/echo" and carrier.first["listen"].startswith("127.0.0.1:")
        assert hub.ctl("dial", "node/echo", stdin=data).stdout == data

        first = echoes(connect(carrier.first["listen"]))
        exposure.send_signal(signal.SIGINT)
        assert exposure.wait(TIMEOUT) == 0
        assert_reset(first)
        assert next_error(carrier)["code"] == "tunnel_closed"

        assert_leads_nowhere(carrier.first["listen"])
        assert "exposes no service echo" in next_error(carrier)["message"]

        carrier.kill()
        wait_until(lambda: listed(hub) == listed(node) == [])
        with pytest.raises(ConnectionRefusedError):
            connect(carrier.first["listen"])


def test_a_half_close_gets_its_late_answer_and_then_a_clean_end(hub, node):
    def answer_late(connection):
        question = read_all(connection)
        time.sleep(2)
        connection.sendall(question.upper() * 100000)

    with server(answer_late) as port, connect(forward(hub, expose(node, "late", port))) as connection:
        connection.sendall(b"hello")
        connection.shutdown(socket.SHUT_WR)
        assert hub.ctl("dial", "node/late", stdin="hi").stdout == "HI" * 100000
        assert read_all(connection) == b"HELLO" * 100000


def test_dial_takes_a_file_a_socket_and_a_terminal(fleet, hub, node, port):
    expose(node, "echo", port)
    (fleet.shared / "input").write_text("from a file")
    with (fleet.shared / "input").open() as file, hub.popen("dial", "node/echo", stdin=file) as dial:
        assert (dial.stdout.read(), dial.wait()) == ("from a file", 0)

    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with ours, theirs, hub.popen("dial", "node/echo", stdin=theirs, stdout=theirs) as dial:
        echoes(ours).shutdown(socket.SHUT_WR)
        assert (read_all(ours), dial.wait()) == (b"", 0)

    keyboard, terminal = pty.openpty()
    with server(lambda connection: connection.sendall(connection.recv(99))) as once:
        with hub.popen("dial", expose(node, "once", once), stdin=terminal) as dial:
            os.write(keyboard, b"typed\n")
            assert (dial.stdout.read(), dial.wait(TIMEOUT)) == ("typed\n", 0)
    os.close(keyboard), os.close(terminal)


def test_dial_goes_on_sending_after_the_service_has_ended_its_output(hub, node):
    uploads = queue.Queue()

    def only_listen(connection):
        connection.shutdown(socket.SHUT_WR)
        uploads.put(read_all(connection))

    with server(only_listen) as port, hub.popen("dial", expose(node, "sink", port)) as dial:
        assert dial.stdout.read() == ""
        dial.stdin.write("late")
        dial.stdin.close()
        assert (uploads.get(timeout=TIMEOUT), dial.wait()) == (b"late", 0)


def test_dial_says_why_before_it_ends_its_output(hub, node):
    """ssh kills its ProxyCommand as soon as that ends its output."""
    ours, theirs = socket.socketpair()
    with ours, theirs, hub.popen("dial", "node/typo", stdout=theirs, stderr=theirs) as dial:
        assert dial.wait(TIMEOUT) == REFUSED
        ours.settimeout(TIMEOUT)
        assert b"exposes no service typo" in read_all(ours)


@pytest.mark.parametrize("victim", ["relay", "node", "hub", "dial"])
def test_a_cut_is_a_reset_at_both_ends_and_never_a_clean_end(fleet, hub, node, victim):
    with watched_echo() as (port, endings), hub.popen("dial", expose(node, "echo", port)) as dial:
        listen = forward(hub, "node/echo")
        connection = echoes(connect(listen))
        print("up", file=dial.stdin, flush=True)
        assert dial.stdout.readline() == "up\n"

        if victim == "dial":
            dial.kill()
            assert endings.get(timeout=TIMEOUT) == "reset"
            return echoes(connection).close()

        daemon = {"relay": fleet.relay, "node": node, "hub": hub}[victim][victim]
        daemon.kill()
        assert_reset(connection)
        assert dial.wait(TIMEOUT) > 0 and dial.stderr.read().startswith("nfltrctl: ")
        assert [endings.get(timeout=TIMEOUT) for _ in range(2)] == ["reset", "reset"]

        daemon.start()
        wait_until(lambda: hub.ctl("dial", "node/echo", status=None).returncode == 0)
        echoes(connect(listen)).close()


def test_a_service_gets_a_reset_even_if_the_node_dies_while_it_connects(hub, node):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        listener.settimeout(TIMEOUT)
        port = listener.getsockname()[1]
        listen = forward(hub, expose(node, "busy", f"127.0.0.1:{port}"))

        # While the queue is full, the node's connection stays in SYN_SENT.
        with connect(f"127.0.0.1:{port}"), connect(listen):
            wait_until(lambda: f":{port:04X} 02 " in Path("/proc/net/tcp").read_text())
            node["node"].process.send_signal(signal.SIGSTOP)
            listener.accept()[0].close()
            connection, _ = listener.accept()
            node["node"].process.kill()
            node["node"].process.wait()
            assert_reset(connection)


def test_a_thousand_sessions_and_a_turn_pass_one_that_is_stuck(hub, node, port):
    allow_many_descriptors()
    listen = forward(hub, expose(node, "echo", port))
    stuck = connect(listen)
    stuck.settimeout(0.5)
    with pytest.raises(TimeoutError):
        for _ in range(1024):
            stuck.sendall(bytes(1 << 20))

    assert buffered(hub) > 0 and buffered(node) > 0
    connections = [connect(listen) for _ in range(1000)]
    for number, each in enumerate(connections):
        each.sendall(b"%04d" % number)
    assert [each.recv(4) for each in connections] == [b"%04d" % number for number in range(1000)]
    assert listed(hub)[0]["sessions"] == 1001 and hub.run("echo on")["text"] == "on\n"

    for each in connections:
        each.close()
    wait_until(lambda: listed(hub)[0]["sessions"] == listed(node)[0]["sessions"] == 1)
    node.ctl("tunnels", "--remove", "echo")
    stuck.settimeout(TIMEOUT)
    assert_reset(stuck)
    metrics = node.ctl("metrics").stdout
    assert "tunnel_sessions_begun_total 1001\n" in metrics and "tunnel_sessions_cut_total 1\n" in metrics
    assert 'tunnel_links{path="relay"} 1\n' in metrics
    wait_until(lambda: buffered(hub) == buffered(node) == 0)


def test_only_those_who_are_allowed_reach_a_service_and_a_refusal_looks_like_a_missing_one(
    fleet, hub, node, port
):
    second, peer = fleet.add_hub("second"), fleet.add_node("ci-1")
    missing = hub.ctl("dial", "node/echo", status=REFUSED).stderr

    def who_reaches(*allowed):
        expose(node, "echo", port, *(f"--allow={each}" for each in allowed))
        results = {
            each.directory.name: each.ctl("dial", "node/echo", status=None) for each in (hub, second, peer)
        }
        assert {each.stderr for each in results.values() if each.returncode} <= {missing}
        return {name for name, each in results.items() if each.returncode == 0}

    assert who_reaches() == {"owner", "second"}
    assert who_reaches("role:owner") == {"owner"}
    assert who_reaches("role:node") == {"ci-1"}
    assert who_reaches("Second", "ci-*") == {"second", "ci-1"}
    assert hub.ctl("forward", "node/echo", status=REFUSED).stderr == missing
    assert "Denied echo to owner, which is not allowed." in node["node"].log()
    assert f"Exposed localhost:{port} as echo to second, ci-*." in node["node"].log()

    kept, narrowed = (echoes(connect(forward(each, "node/echo"))) for each in (second, peer))
    expose(node, "echo", port, "--allow", "second")
    assert_reset(narrowed)
    echoes(kept)
    assert node.json("tunnels", "--remove", "echo") == {"removed": 1}
    assert_reset(kept)
    assert "Removed the exposure of echo." in node["node"].log()

    # A hub exposes too.
    assert peer.ctl("dial", expose(second, "back", port, "--allow", "ci-1"), stdin="x").stdout == "x"


def test_an_agent_can_neither_expose_nor_dial(fleet, hub, node, port):
    expose(node, "echo", port, "--allow", "*")
    shutil.copy(hub.build_dir / "nfltrctl", fleet.shared)
    commands = [
        f"--dir {node.directory} expose --persist --name mine 22",
        f"--dir {hub.directory} dial node/echo",
    ]
    script = "".join(
        f"ASAN_OPTIONS=detect_leaks=0 {fleet.shared}/nfltrctl {each} </dev/null; echo $?\n"
        for each in commands
    )
    assert hub.run(script)["text"].split() == [str(UNREACHABLE)] * 2


def test_tunnels_outlast_restarts_until_they_are_removed(fleet, hub, node, port):
    listen = forward(hub, expose(node, "kept", port))
    assert forward(hub, "node/kept") == forward(hub, "node/kept", "--listen", listen) == listen

    with (
        held(node, "expose", "--name", "held", port) as exposure,
        held(hub, "forward", "node/held") as carrier,
    ):
        node["node"].kill(), hub["hub"].stop()
        node["node"].start()
        wait_until(lambda: len(listed(node)) == 2 and node.json("status")["node"]["connected"])

        waiting = connect(carrier.first["listen"])
        with socket.create_server(("127.0.0.1", int(listen.split(":")[1]))):
            hub["hub"].start()
            echoes(waiting).close()
            assert "Address already in use" in hub.ctl("tunnels").stdout
        wait_until(lambda: not listed(hub)[0]["problem"])
        echoes(connect(listen)).close()
        table = " ".join(hub.ctl("tunnels").stdout.split())
        assert f"forward node/kept {listen}" in table and "to node, through the relay" in table

        node.ctl("tunnels", "--remove", "node/held")
        assert exposure.wait(TIMEOUT) > 0 and next_error(exposure)["code"] == "tunnel_closed"

    hub.ctl("backup", fleet.shared / "backup")
    hub.ctl("tunnels", "--remove", listen.split(":")[1])
    hub["hub"].restart()
    assert listed(hub) == []

    hub["hub"].stop()
    new = fleet.machine("new", Hub)
    new.ctl("restore", fleet.shared / "backup")
    new.start("hub")
    assert [each["listen"] for each in listed(new)] == [listen]
    echoes(connect(listen)).close()


def test_a_failed_write_changes_nothing_and_a_bad_file_exposes_nothing(fleet, hub, node, port):
    expose(node, "echo", port)
    file, before = node["node"].state / "tunnels", listed(node)
    stored = file.read_text()
    file.unlink(), file.mkdir()
    for command in (
        "expose --persist --name echo 1",
        "expose --persist --name other 1",
        "tunnels --remove echo",
    ):
        assert "Nothing has changed" in node.ctl(*command.split(), status=None).stderr
        assert listed(node) == before

    file.rmdir()
    file.write_text(stored[:-9])
    node["node"].restart()
    assert listed(node) == [] and file.with_suffix(".unusable").exists()

    # Another fleet's hubs are not those that were allowed.
    file.write_text(stored.replace(json.loads(stored)["fleet"], "0" * 64))
    node["node"].restart()
    assert listed(node) == [] and "another fleet" in node["node"].log()


def test_a_stopping_daemon_lets_short_sessions_end_and_cuts_the_rest(hub, node, port):
    listen = forward(hub, expose(node, "echo", port))
    short, endless = echoes(connect(listen)), echoes(connect(listen))
    node["node"].process.terminate()
    wait_until(lambda: hub.ctl("dial", "node/echo", status=None).returncode != 0)

    echoes(short).shutdown(socket.SHUT_WR)
    assert read_all(short) == b""
    assert_reset(endless)
    assert node["node"].process.wait(TIMEOUT) == 0


def test_a_silent_path_is_given_up_in_the_preset_time(fleet, port):
    hub, node = fleet.add_hub("second", DeadPeer="Fast"), fleet.add_node()
    connection = echoes(connect(forward(hub, expose(node, "echo", port))))
    fleet.relay["relay"].process.send_signal(signal.SIGSTOP)
    assert_reset(connection)
    fleet.relay["relay"].process.send_signal(signal.SIGCONT)
    wait_until(lambda: "silent for 4.5 s" in (listed(hub)[0]["problem"] or ""))


def test_unix_sockets_at_both_ends(fleet, hub, node):
    target, path = socket.socket(socket.AF_UNIX), fleet.shared / "near"
    target.bind(str(fleet.shared / "far"))
    target.listen()
    with server(listener=target):
        node.ctl("expose", "--persist", "--name", "echo", "unix:far", cwd=fleet.shared)
        with held(hub, "forward", "node/echo", "--listen", f"unix:{path}") as carrier:
            assert path.stat().st_mode & 0o777 == 0o600
            assert (
                "is in use"
                in hub.ctl("forward", "node/echo", "--listen", f"unix:{path}", status=REFUSED).stderr
            )
            echoes(connect(carrier.first["listen"])).close()
    assert not path.exists()
    assert "Cannot connect to" in hub.ctl("dial", "node/echo", status=REFUSED).stderr


def test_sessions_wait_for_room_in_the_queue_of_a_unix_socket(fleet, hub, node):
    target = socket.socket(socket.AF_UNIX)
    target.bind(str(fleet.shared / "busy"))
    target.listen(1)
    listen = forward(hub, expose(node, "busy", f"unix:{fleet.shared}/busy"))
    connections = [connect(listen) for _ in range(10)]
    wait_until(lambda: "tunnel_sessions_begun_total 10\n" in node.ctl("metrics").stdout)
    with server(listener=target):
        for each in connections:
            echoes(each).close()


def test_mistakes_get_a_message_and_change_nothing(fleet, hub, node, port):
    expose(node, "echo", port)
    (fleet.shared / "precious").write_text("kept")
    for machine, command, status, message in [
        (node, "expose 80", USAGE, "--name web"),
        (node, "expose --name _control 80", USAGE, "A service's name is"),
        (node, "expose --name web 65536", USAGE, "Ports go from"),
        (node, "expose --name web --allow= 80", USAGE, "Allow 1 to"),
        (node, "expose --name web --allow role:admin 80", USAGE, "Cannot allow"),
        (node, "expose --name echo 80", REFUSED, "exposed already"),
        (node, "expose --name web --as relay 80", USAGE, "hub or node"),
        (node, "tunnels --remove web", REFUSED, "no tunnel web"),
        (hub, "forward node", USAGE, "not MACHINE/SERVICE"),
        (hub, "forward nobody/echo", REFUSED, "nobody is not connected"),
        (hub, "forward --persist node/typo", REFUSED, "no service typo"),
        (hub, "forward node/echo --listen example.org:80", USAGE, "Cannot listen on"),
        (hub, f"forward node/echo --listen {port}", REFUSED, "already in use"),
        (hub, f"forward --persist node/echo --listen {port}", REFUSED, "already in use"),
        (hub, f"forward node/echo --listen unix:{fleet.shared}/precious", REFUSED, "is in use"),
        (hub, "forward --persist node/echo --listen unix:x", USAGE, "leave --persist out"),
        (hub, "dial node/a/b", USAGE, "not MACHINE/SERVICE"),
        (fleet.start_node("outsider"), "dial node/echo", REFUSED, "has not joined"),
    ]:
        assert message in machine.ctl(*command.split(), status=status).stderr, command
    assert (listed(hub), len(listed(node)), (fleet.shared / "precious").read_text()) == ([], 1, "kept")
    assert "will work once" in hub.ctl("forward", "--persist", "asleep/web").stderr
    name = forward(hub, "node/echo").replace("127.0.0.1", "localhost")
    assert hub.json("tunnels", "--remove", name) == {"removed": 1}


def test_one_machine_with_both_daemons(bare_fleet, port):
    machine = bare_fleet.machine("all")
    with up(machine, "--harness", "shell", "--allow-all-tools"):
        address = expose(machine, "echo", port)
        echoes(connect(forward(machine, address))).close()
        kinds = {daemon: each["tunnels"][0]["kind"] for daemon, each in machine.json("tunnels").items()}
        assert kinds == {"hub": "forward", "node": "expose"}
        links = r"Hub's link: to \S+, through the relay\nNode's link: from \S+-hub, through the relay\n"
        assert re.search(links, machine.ctl("tunnels").stdout)
        assert machine.ctl("dial", expose(machine, "own", port, "--as", "hub"), stdin="x").stdout == "x"
        machine.ctl("dial", "--as", "node", address, status=REFUSED)
