"""nfltrctl doctor: each test breaks something, reads the remedy, and follows it."""

import shutil

import pytest

from support import claude
from support.certificates import openssl
from support.disks import SmallDisk
from support.fleet import SHELL_NODE, wait_until
from support.preload import shift_clock
from support.repos import Repo


def findings(machine, check, *arguments, status=None):
    report = machine.json("doctor", *arguments, status=status)
    return [each for each in report["findings"] if each["check"] == check]


def complaint(machine, check, *arguments, verdict="failed"):
    """The message and remedy of the one finding of this check that is not ok."""
    found = findings(machine, check, *arguments, status=1 if verdict == "failed" else 0)
    (finding,) = [each for each in found if each["status"] != "ok"]
    assert finding["status"] == verdict
    return f"{finding['message']} {finding['remedy']}"


def await_health(machine, *arguments):
    wait_until(
        lambda: {each["status"] for each in machine.json("doctor", *arguments, status=None)["findings"]}
        == {"ok"}
    )


def test_each_role_gets_its_own_checks(fleet, node):
    def checks(machine):
        return " ".join(each["check"] for each in machine.json("doctor")["findings"])

    assert checks(fleet.relay) == "relay certificate disk"
    assert checks(fleet.hub) == "relay certificate clock disk"
    assert checks(node) == "relay certificate clock sandbox harness disk"
    assert node.ctl("doctor").stdout.endswith("\n0 of 6 checks failed.\n")
    assert "nfltrctl setup" in fleet.machine("empty").ctl("doctor", status=5).stderr
    assert "nfltrctl node join" in complaint(fleet.start_node("new"), "relay")
    assert "No node is set up" in fleet.hub.ctl("doctor", "file:///srv/app", status=2).stderr


def test_a_daemon_that_is_down_and_a_relay_that_is_out_of_reach(fleet):
    fleet.relay["relay"].stop()
    for each in fleet.relay["relay"].sockets:
        each.close()

    assert "Is `nfltrctl up` running?" in complaint(fleet.relay, "units")
    said = complaint(fleet.hub, "relay")
    assert "Connection refused" in said and "doctor` on the relay's machine" in said
    assert "Remedy: Run" in fleet.hub.ctl("doctor", status=1).stdout


@pytest.mark.parametrize(
    "setting", [{"Proxy": "socks5://me:hush@a"}, {"CertificateAuthorities": "/gone.pem"}]
)
def test_a_mistake_in_network_conf_lasts_only_until_it_is_mended(hub, node, setting):
    node.configure("network", **setting)
    said = complaint(node, "relay")
    assert "Correct network.conf" in said and "hush" not in said
    assert "network.conf" in hub.ctl("spawn", "--wait", "true", status=3).stderr

    node.configure("network")
    assert hub.run("echo mended")["text"] == "mended\n"


@pytest.mark.parametrize("key, named", [("MaxAgent", "node.conf"), ("ToolPolicyFile", "/gone.json")])
def test_a_mistake_in_node_conf_is_found_before_a_restart_meets_it(node, key, named):
    node.configure("node", **SHELL_NODE, **{key: "/gone.json"})
    assert named in complaint(node, "config")

    node.configure("node", **SHELL_NODE)
    await_health(node)


@pytest.mark.parametrize("daemon", ["hub", "relay"])
def test_so_is_one_in_hub_conf_or_relay_conf(fleet, daemon):
    machine = getattr(fleet, daemon)
    path = machine.directory / "config" / f"{daemon}.conf"
    good = path.read_text()
    path.write_text(f"Typo=1\n{good}")
    assert f"{path}:1: there is no setting Typo=" in complaint(machine, "config")

    path.write_text(good)
    await_health(machine)


def test_a_relay_whose_address_is_wrong(bare_fleet):
    bare_fleet.start_relay(Address="127.0.0.1:1")
    assert "Address= in relay.conf" in complaint(bare_fleet.relay, "relay")
    bare_fleet.relay.configure("relay", Address=f"127.0.0.1:{bare_fleet.port}")
    bare_fleet.relay["relay"].restart()
    await_health(bare_fleet.relay)


def test_a_revoked_machine_is_told_to_join_again(fleet, node):
    fleet.hub.ctl("revoke", "node")
    assert "Join again with a new token" in complaint(node, "relay")
    node.ctl("node", "join", fleet.hub.ctl("invite", "node").stdout)
    await_health(node)


def test_a_relay_with_another_key_than_the_pinned_one(fleet):
    relay, kept = fleet.relay["relay"], fleet.shared / "kept"
    kept.mkdir()
    for name in "tls.key", "tls.crt":
        shutil.move(relay.state / name, kept)
    relay.restart()
    assert "former key back" in complaint(fleet.hub, "certificate")

    relay.stop()
    for each in kept.iterdir():
        shutil.copy(each, relay.state)
    relay.start()
    await_health(fleet.hub)


def test_a_certificate_that_expires_or_has_the_wrong_name(bare_fleet):
    fleet, served, trusted = bare_fleet, bare_fleet.shared / "relay.pem", bare_fleet.shared / "trusted.pem"
    request = "req -x509 -newkey ed25519 -noenc -keyout - -subj".split()
    short, misnamed, good = (
        openssl(*request, f"/CN={days}", "-days", days, "-addext", f"subjectAltName={name}")
        for days, name in [("5", "IP:127.0.0.1"), ("80", "DNS:other.example"), ("90", "IP:127.0.0.1")]
    )
    trusted.write_bytes(short + misnamed + good)
    served.write_bytes(short)
    fleet.start_relay(Certificate=served, PrivateKey=served)
    hub = fleet.start_hub("owner")
    hub.configure("network", CertificateAuthorities=trusted)
    hub.ctl("hub", "join", fleet.relay.ctl("relay", "init").stdout)
    wait_until(lambda: hub.json("status")["hub"]["connected"])
    for machine in hub, fleet.relay:
        assert "expires in 4 days. Renew" in complaint(machine, "certificate", verdict="warning").replace(
            "5 d", "4 d"
        )

    shift_clock(hub["hub"])
    assert "has expired" in (said := complaint(hub, "certificate")) and "this machine's clock" in said
    hub["hub"].restart()
    shift_clock(fleet.relay["relay"])
    assert "has expired. Renew" in complaint(fleet.relay, "certificate")

    served.write_bytes(misnamed)
    fleet.relay["relay"].restart()
    assert "not for 127.0.0.1. Get one for that name" in complaint(fleet.relay, "certificate")
    assert "mismatch" in complaint(hub, "certificate")

    served.write_bytes(good)
    fleet.relay["relay"].restart()
    await_health(hub)
    await_health(fleet.relay)


def test_a_wrong_clock(fleet):
    shift_clock(fleet.hub["hub"])
    wait_until(lambda: fleet.hub.json("status")["hub"]["connected"])
    said = complaint(fleet.hub, "clock", verdict="warning")
    assert "30d ahead of the relay's" in said and "timedatectl set-ntp true" in said
    fleet.hub["hub"].restart()
    await_health(fleet.hub)


def test_a_sandbox_that_cannot_be_built(fleet):
    extra = fleet.shared / "extra"
    node = fleet.start_node("node", ReadOnlyPaths=extra)
    node.ctl("node", "join", fleet.hub.ctl("invite", "node").stdout, status=3)
    assert f"{extra}: No such file or directory. Create it" in complaint(node, "sandbox")
    extra.mkdir()
    await_health(node)


def test_a_missing_claude_and_a_missing_or_refused_credential(fleet, api):
    settings = {**fleet.fake_claude(), "AgentEnvironment": f"ANTHROPIC_BASE_URL={api.url}/"}
    node = fleet.add_node(Harness="claude-code", **settings)
    assert "nfltrctl node login" in complaint(node, "credential")

    api.refused.add(wrong := 'sk-ant-api03-"wrong\\')
    node.ctl("node", "login", stdin=wrong)
    said = complaint(node, "credential")
    assert "refuses it. Run `nfltrctl node login`" in said and "wrong" not in said

    for secret in claude.API_KEY, claude.SUBSCRIPTION_TOKEN:
        node.ctl("node", "login", stdin=secret)
        assert findings(node, "credential", status=0)[0]["message"] == "The model's API accepts it."
    assert [(each["api_key"], each["bearer"], each["body"]) for each in api.requests] == [
        (wrong, None, None),
        (claude.API_KEY, None, None),
        (None, claude.SUBSCRIPTION_TOKEN, None),
    ]

    settings["ClaudePath"].chmod(0o644)
    assert "--claude-path" in complaint(node, "harness")
    settings["ClaudePath"].chmod(0o755)
    await_health(node)

    api.shutdown()
    api.server_close()
    assert "Cannot reach the model's API" in complaint(node, "credential")


def test_git_access_is_tried_with_the_nodes_own_settings(fleet):
    origin, moved = fleet.shared / "app", fleet.shared / "team" / "moved"
    node = fleet.add_node(AllowRepo=[f"file://{origin}", f"file://{moved.parent}/*"])
    said = complaint(node, "git")
    assert f"cannot read {origin}" in said and f"{node.directory}/.ssh" in said
    Repo.create(origin).commit(a="1")
    await_health(node)

    assert "cannot read" in complaint(node, "git", f"file://{moved}")
    (node.directory / ".gitconfig").write_text(f'[url "file://{origin}"]\ninsteadOf = file://{moved}\n')
    (finding,) = [
        each
        for each in node.json("doctor", f"file://{moved}", env={"HOME": "/"})["findings"]
        if each["check"] == "git"
    ]
    assert finding["message"] == f"The node can read {moved}."

    assert "Add it to AllowRepo=" in complaint(node, "git", f"file://{fleet.shared}/other")
    assert "not a remote repository's address" in complaint(node, "git", "ext::true")


@pytest.mark.parametrize("kind, remedy", [("blocks", "Free some space"), ("inodes", "Delete some files")])
def test_a_full_disk(bare_fleet, kind, remedy):
    machine = bare_fleet.machine("hub")
    disk = SmallDisk(machine.directory / "state", 16)
    machine.configure("hub")
    machine.start("hub")
    machine.ctl("status")
    with disk.full(of=kind):
        assert remedy in complaint(machine, "disk")
    assert findings(machine, "disk")[0]["status"] == "ok"
    machine["hub"].stop()
    disk.unmount()


def test_a_node_with_less_room_than_it_is_to_keep_free(fleet):
    node = fleet.add_node(KeepFree="1000000G")
    assert "lower KeepFree=" in complaint(node, "disk")
    node.configure("node", **SHELL_NODE, KeepFree="1M")
    node["node"].restart()
    await_health(node)
