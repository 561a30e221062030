"""New settings and certificates reach running daemons, and bad ones change nothing."""

import os
import pty
import signal
import socket
import ssl
import subprocess

from support.certificates import make_certificate
from support.fleet import SHELL_NODE, SHELL_OPTIONS, TIMEOUT, Hub, reload, up, wait_until
from support.repos import Repo

UNTIDY = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no-break-spaces": lambda text: text.replace("=", "\xa0=\xa0", 1).replace("\n", "\xa0\n\xa0").encode(),
    "concatenated": lambda text: b"".join(line.encode("utf-8-sig") for line in text.splitlines(True)),
    "bom": lambda text: text.encode("utf-8-sig"),
    "spaces": lambda text: (" " + text.replace("=", " = ", 1).replace("\n", " \t\n\n\t")).encode(),
    "no-last-newline": lambda text: text.rstrip().encode(),
}


def drop_in(machine, daemon, content):
    path = machine.directory / "config" / f"{daemon}.conf.d" / "new.conf"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_a_reload_reaches_new_turns_and_disturbs_no_turn_or_connection(fleet, hub, node):
    gate, shown = fleet.gate(), fleet.directory / "shown"
    shown.write_text("visible\n")
    shown.chmod(0o644)
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")
    assert hub.run(f"cat {shown}", status=1)["reason"] == "harness_failed"

    drop_in(node, "node", f"MaxAgents=7\nLabels=zone=eu\nAgentEnvironment=NEW=yes\nReadOnlyPaths={shown}\n")
    drop_in(fleet.relay, "relay", "Address=relay.example.org:443\n")
    assert reload(node["node"]) and reload(hub["hub"]) and reload(fleet.relay["relay"])

    assert hub.run(f"echo $NEW; cat {shown}", "--label", "zone=eu")["text"] == "yes\nvisible\n"
    assert hub.nodes()["node"]["max_agents"] == 7
    assert fleet.relay.json("status")["relay"]["address"] == "relay.example.org:443"
    gate.open()
    assert ([each["text"] for each in hub.wait(agent)], gate.runs()) == (["done\n"], 1)
    assert "disconnected" not in fleet.relay["relay"].log()
    assert hub["hub"].log().count("Reached the node") == 1


def test_a_hub_applies_a_shorter_silence_to_a_running_turn(fleet):
    fleet.hub.configure("hub", LostAfterSec="1h")
    assert reload(fleet.hub["hub"])
    node = fleet.add_node()
    agent = fleet.hub.spawn(fleet.gate().script)
    fleet.hub.await_log(agent, "started")
    node["node"].kill()

    fleet.hub.configure("hub", LostAfterSec="1s")
    assert reload(fleet.hub["hub"])
    assert [each["reason"] for each in fleet.hub.wait(agent)] == ["node_lost"]


def test_a_connected_hub_is_no_longer_served_after_a_reload(hub, node):
    drop_in(node, "node", "ServeHubs=another\n")
    assert reload(node["node"])
    wait_until(lambda: "leaves this hub out" in str(hub.run("true", "--timeout", "100ms", status=None)))


def test_a_harness_that_is_withdrawn_during_a_fetch_does_not_run(fleet):
    gate, origin = fleet.gate(), Repo.create(fleet.shared / "origin")
    origin.commit(readme="")
    node = fleet.add_node(AllowRepo=origin.path)
    gate.open()
    with origin.stalled() as await_fetch:
        agent = fleet.hub.spawn(gate.script, "--repo", origin.url)
        await_fetch()
        drop_in(node, "node", "Harness=\nAllowAllTools=no\n")
        assert reload(node["node"])
    assert ([each["reason"] for each in fleet.hub.wait(agent)], gate.runs()) == (["unsatisfiable"], 0)


def test_bad_files_are_refused_with_file_and_line_and_none_of_them_applies(fleet, hub, node):
    for machine, daemon, file, good in [
        (node, "node", "node", "MaxAgents=9"),
        (node, "launcher", "node", "MaxAgents=9"),
        (hub, "hub", "hub", "LostAfterSec=1ms"),
        (fleet.relay, "relay", "relay", "Address=other.example.org"),
    ]:
        path = drop_in(machine, file, f"{good}\n\nTypo=1\n")
        assert not reload(machine[daemon])
        assert f"Keeping the old configuration. {path}:3: there is no setting Typo=" in machine[daemon].log()

    assert hub.run("echo still")["text"] == "still\n"
    assert hub.nodes()["node"]["max_agents"] == SHELL_NODE["MaxAgents"]
    assert fleet.relay.json("status")["relay"]["address"] == f"127.0.0.1:{fleet.port}"


def test_the_log_names_what_needs_a_restart_and_the_sandbox_stays(fleet, hub, node):
    drop_in(node, "node", "Sandbox=none\nWorkspace=/nowhere\nAgentUser=nobody-at-all\n")
    assert reload(node["node"])

    for key in "Sandbox", "Workspace", "AgentUser":
        assert (
            f"{key}= has changed, which takes effect only when the node is restarted" in node["node"].log()
        )
    assert hub.run(f"test -e {node.directory}/config || echo hidden")["text"] == "hidden\n"


def test_untidy_files_read_like_clean_ones_at_start_and_at_reload(fleet, hub, node):
    def apply(daemon, how):
        assert reload(daemon) if how == "reload" else daemon.restart()

    cases = [(how, untidy) for how in ("reload", "start") for untidy in UNTIDY.values()]
    for number, (how, untidy) in enumerate(cases, 10):
        drop_in(node, "node", untidy(f"[Node]\n# A comment\nMaxAgents={number}\nLabels=n={number}\n"))
        (hub.directory / "config/hub.conf").write_bytes(untidy("# A comment\nLostAfterSec=1h\n"))
        (fleet.relay.directory / "config/relay.conf").write_bytes(untidy(f"Address=r{number}:1\nPin=yes\n"))
        for daemon in node["launcher"], node["node"], hub["hub"], fleet.relay["relay"]:
            apply(daemon, how)

        assert fleet.relay.json("status")["relay"]["address"] == f"r{number}:1"
        wait_until(lambda: node.json("status")["node"]["max_agents"] == number)
        assert hub.json("list")["agents"] == []
        node.ctl("node", "exec", "true")


def test_sighup_reloads_the_fleet_of_up(bare_fleet):
    machine = bare_fleet.machine("up", Hub)
    with up(machine, *SHELL_OPTIONS) as process:
        drop_in(machine, "node", "Labels=zone=eu\n")
        process.send_signal(signal.SIGHUP)
        assert machine.run("echo there", "--label", "zone=eu")["text"] == "there\n"


def test_closing_its_terminal_still_ends_up(bare_fleet):
    machine, (terminal, line) = bare_fleet.machine("up", Hub), pty.openpty()
    command = ["setsid", "--ctty", machine.build_dir / "nfltrctl", "up", *SHELL_OPTIONS]
    with subprocess.Popen(command, env=machine.environment, stdin=line, stdout=subprocess.PIPE) as process:
        try:
            os.close(line)
            assert process.stdout.readline().startswith(b"ready")
            os.close(terminal)
            assert process.wait(TIMEOUT) == 0
        finally:
            process.terminate()


def make_pair(directory):
    directory.mkdir()
    certificate, _ = make_certificate(directory, "relay")
    return ssl.PEM_cert_to_DER_cert(certificate.read_text())


def served(fleet):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(socket.create_connection(("127.0.0.1", fleet.port), TIMEOUT)) as connection:
        return connection.getpeercert(binary_form=True)


def relink(link, target):
    link.with_suffix(".new").symlink_to(target)
    link.with_suffix(".new").rename(link)


def test_a_replaced_certificate_is_served_once_its_key_matches(bare_fleet):
    fleet, at = bare_fleet, bare_fleet.directory
    first, second, third = (make_pair(at / name) for name in "123")
    for name in "relay.crt", "relay.key":
        relink(at / name, at / "1" / name)
    fleet.start_relay(Certificate=at / "relay.crt", PrivateKey=at / "relay.key")
    assert served(fleet) == first

    relink(at / "relay.crt", at / "2/relay.crt")
    wait_until(lambda: "Keeping the old certificate" in fleet.relay["relay"].log())
    assert served(fleet) == first

    relink(at / "relay.key", at / "2/relay.key")
    wait_until(lambda: served(fleet) == second)

    (at / "3/relay.crt").rename(at / "2/relay.crt")
    (at / "2/relay.key").write_bytes((at / "3/relay.key").read_bytes())
    wait_until(lambda: served(fleet) == third)


def test_a_reload_does_not_lock_out_machines_that_pinned_the_key(fleet):
    pinned, at = served(fleet), fleet.directory / "other"
    make_pair(at)
    drop_in(fleet.relay, "relay", f"Certificate={at}/relay.crt\nPrivateKey={at}/relay.key\n")

    assert not reload(fleet.relay["relay"])
    assert "would lock them out" in fleet.relay["relay"].log() and served(fleet) == pinned


def test_a_state_directory_that_others_can_read_is_refused(fleet, hub, node):
    for daemon in node["node"], node["launcher"], hub["hub"], fleet.relay["relay"]:
        daemon.stop()
        daemon.state.chmod(0o750)
        assert daemon.start().process.wait(TIMEOUT) == 78
        assert f"`chmod 700 {daemon.state}`" in daemon.log()
        daemon.state.chmod(0o700)
        daemon.start()
    assert hub.run("echo back")["text"] == "back\n"
