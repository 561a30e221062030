"""`nfltrctl up`: a whole fleet in the foreground."""

import os
import signal
import socket

import pytest

from support.fleet import SHELL_OPTIONS, Hub, daemons_of, up, wait_until


@pytest.fixture
def machine(bare_fleet):
    machine = bare_fleet.machine("up", Hub)
    machine.configure("node", ReadWritePaths=bare_fleet.shared)
    return machine


@pytest.mark.parametrize("victim", ["relay", "hub", "node", "launcher"])
def test_a_daemon_that_dies_is_restarted(bare_fleet, machine, victim):
    gate = bare_fleet.gate()
    with up(machine, *SHELL_OPTIONS) as process:
        agent = machine.spawn(gate.script)
        machine.await_log(agent, "started")
        os.kill(daemons_of(process)[f"nfltr-{victim}"], signal.SIGKILL)
        gate.open()

        assert [each["text"] for each in machine.wait(agent)] == ["done\n"]
        assert (machine.run("echo next")["text"], gate.runs()) == ("next\n", 1)


def test_it_resumes_with_its_agents_and_options_even_if_its_port_is_taken(bare_fleet, machine):
    gate = bare_fleet.gate()
    with up(machine, *SHELL_OPTIONS, "--name", "box", "--max-agents", "2"):
        agent = machine.spawn(gate.script)
        wait_until(gate.runs)
        host, port = machine.json("status")["relay"]["address"].split(":")
    assert "Is `nfltrctl up` running?" in machine.ctl("list", status=5).stderr

    with socket.create_server((host, int(port))), up(machine):
        gate.open()
        (completion,) = machine.wait()
        assert (completion["agent_id"], completion["machine"], gate.runs()) == (agent, "box", 1)
        assert machine.nodes()["box"]["max_agents"] == 2


def test_a_second_one_in_the_same_directory_is_refused(machine):
    with up(machine, *SHELL_OPTIONS):
        assert "Another `nfltrctl up`" in machine.ctl("up", status=3).stderr
        assert machine.run("echo fine")["text"] == "fine\n"


def test_bad_options_and_configuration_name_the_cause(machine):
    assert "needs --allow-all-tools" in machine.ctl("up", "--harness", "shell", status=2).stderr
    assert "--max-agents: expected a number" in machine.ctl("up", "--max-agents", "0", status=2).stderr

    (machine.directory / "config" / "hub.conf").write_text("\n# A comment\nLostAfter=5s\n")
    assert "hub.conf:3: there is no setting LostAfter=" in machine.ctl("up", *SHELL_OPTIONS, status=2).stderr


@pytest.mark.parametrize("value, hint", [("a=b # why", "line of its own"), ('"a=b"', "quotes out")])
def test_a_comment_or_quotes_in_a_value_are_named(machine, value, hint):
    machine.configure("node", Labels=value)
    assert hint in machine.ctl("up", status=2).stderr


def test_a_sandbox_that_cannot_be_built_is_a_refusal(machine):
    machine.configure("node", ReadOnlyPaths="/no/such/path")
    result = machine.ctl("up", *SHELL_OPTIONS, status=3)
    (refusal,) = [line for line in result.stderr.splitlines() if line.startswith("nfltrctl: ")]
    assert "/no/such/path" in refusal and result.stdout == ""


def test_a_command_outlasts_a_restart_of_the_whole_fleet(bare_fleet, machine):
    gate = bare_fleet.gate()
    with up(machine, *SHELL_OPTIONS):
        following = machine.popen("logs", "-f", machine.spawn(gate.script))
        assert following.stdout.readline() == "started\n"

    with following, up(machine):
        gate.open()
        assert (following.communicate(timeout=30)[0], following.returncode) == ("done\n", 0)
