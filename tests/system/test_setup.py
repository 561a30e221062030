"""One machine becomes a fleet, with or without root."""

import subprocess

import pytest

from support.installed import SHELL_NODE, Account

DAEMONS = ["nfltr-relay", "nfltr-hub", "nfltr-node"]
WHO = "id -un"


def test_root_and_two_users_each_get_a_fleet_that_returns_after_a_reboot(host):
    accounts = {name: Account(host, name).set_up() for name in ("alice", "bob")}
    accounts["nfltr-agent"] = Account(host).set_up()
    for name, account in accounts.items():
        assert account.answer(WHO) == f"{name}\n"
    assert len({account.json("status")["relay"]["address"] for account in accounts.values()}) == 3

    host.reboot()
    # Before either user logs in.
    host.wait_until("test $(pgrep -cx nfltr-node) = 3")
    for name, account in accounts.items():
        assert account.answer(WHO) == f"{name}\n"


def test_a_second_setup_restarts_only_what_it_changes(operator):
    def pids():
        return operator.systemctl("show", "--value", "--property=MainPID", *DAEMONS).split()

    before = pids()
    operator.set_up()
    assert pids() == before

    operator.run(["nfltrctl", "setup", "--harness", "shout=tr a-z A-Z", "--allow-all-tools"])
    assert [old == new for old, new in zip(before, pids())] == [True, True, False]
    assert operator.answer("hello") == "HELLO"


def test_an_ordinary_user_runs_up(host):
    alice, environment = Account(host, "alice"), {"NFLTR_DIR": "/home/alice/fleet"}
    with host.started(["nfltrctl", "up", *SHELL_NODE], "alice", environment, stdout=subprocess.PIPE) as up:
        assert up.stdout.readline().startswith("ready")
        completion = alice.json("spawn", "--wait", "id -un; cat /proc/1/comm", env=environment)
        assert completion["text"] == "alice\nnfltr-agent\n"
        assert alice.json("status", env=environment)["node"]["scopes"] is True
    host.wait_until("! pgrep nfltr")


@pytest.mark.parametrize("user", [None, "alice"])
def test_a_bad_token_leaves_the_machine_as_it_was(host, user):
    account = Account(host, user)
    bob = Account(host, "bob").set_up()
    stale = {role: bob.run(f"nfltrctl invite --role {role} a-{role}").stdout for role in ("node", "hub")}
    bob.run("nfltrctl revoke a-node")

    def snapshot():
        # The daemon keeps its private state, so that a join which was cut short resumes with the same key.
        files = host.run(
            "find /etc /home/alice /var/lib/systemd/linger ! -type d ! -path '*/state/*'"
        ).stdout
        return {
            *files.split(),
            *account.systemctl("list-units", "--no-legend", "-tservice,socket", "nfltr*").splitlines(),
        }

    before = snapshot()
    for role in stale:
        for token in "nonsense", stale[role]:
            assert account.run(["nfltrctl", role, "join", "-"], stdin=token, status=None).returncode != 0
            assert snapshot() ^ before == set()
        # Only a node keeps trying a relay that is gone.
        bob.systemctl("stop", "nfltr-relay*")
    assert "Nothing is set up" in account.run("nfltrctl status", status=5).stderr
    assert account.set_up().answer("echo fine") == "fine\n"


def test_setup_adds_a_node_to_a_hub_that_has_a_relay_elsewhere(host):
    root, alice = Account(host), Account(host, "alice")
    alice.run("nfltrctl hub join -", stdin=root.run("nfltrctl relay init --address host").stdout)

    assert alice.set_up().answer(WHO) == "alice\n"
    assert alice.systemctl("is-active", "nfltr-relay", status=3) == "inactive"
