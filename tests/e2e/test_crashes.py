"""A turn runs once and its completion arrives once, whichever daemon dies and whatever it has forgotten."""

import os
import shutil
import signal

import pytest

from support.fleet import daemon_of, kill_workers, wait_until, worker_pids


def assert_delivered_once(hub, agent, gate):
    (completion,) = hub.wait(agent)
    assert (completion["state"], completion["text"], completion["redelivered"]) == (
        "completed",
        "done\n",
        False,
    )
    assert hub.wait() == []
    assert gate.runs() == 1
    assert hub.ctl("logs", agent).stdout == "started\ndone\n"


@pytest.mark.parametrize("victim", ["relay", "hub", "node", "launcher"])
@pytest.mark.parametrize("finishes", ["while it is down", "afterwards"])
def test_sigkill_in_mid_turn(fleet, hub, node, victim, finishes):
    gate, daemon = fleet.gate(), daemon_of(fleet, node, victim)
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")

    daemon.kill()
    if finishes == "while it is down":
        gate.open()
        wait_until(lambda: not worker_pids(node.directory))
    daemon.start()
    hub.await_node("node")
    gate.open()

    assert_delivered_once(hub, agent, gate)
    assert hub.run("echo again")["text"] == "again\n"


@pytest.mark.parametrize("victim", ["relay", "hub", "node"])
def test_spawn_wait_rides_out_a_sigkill(fleet, hub, node, victim):
    gate, daemon = fleet.gate(), daemon_of(fleet, node, victim)
    with hub.popen("spawn", "--wait", gate.script) as waiting:
        wait_until(gate.runs)
        daemon.kill()
        daemon.start()
        gate.open()
        assert waiting.communicate(timeout=30) == ("done\n", "")

    assert (waiting.returncode, gate.runs(), hub.wait()) == (0, 1, [])


def test_a_queue_survives_repeated_kills_of_everything(fleet, hub, node):
    runs = fleet.shared / "runs"
    agents = {hub.spawn(f"echo {n} >>{runs}; sleep 0.3; echo {n}"): n for n in range(24)}
    for victim in ["hub", "relay", "node", "hub", "node", "relay"]:
        daemon = daemon_of(fleet, node, victim)
        daemon.kill()
        daemon.start()
        hub.await_node("node")

    completions = hub.wait("--all")
    started = runs.read_text().split()
    assert sorted(each["agent_id"] for each in completions) == sorted(agents)
    assert [each["seq"] for each in completions] == list(range(1, 25))
    assert len(started) == len(set(started))
    for each in completions:
        # A node killed between its commit and the launch has to report a loss.
        assert each["text"] == f"{agents[each['agent_id']]}\n" or each["reason"] == "node_lost"


def test_a_reader_killed_before_it_acknowledges_gets_the_same_seq_again(hub):
    # More than a pipe holds, so nfltrctl is stuck in its output.
    agent = hub.spawn("head -c 1000000 /dev/zero | tr '\\0' x")
    with hub.popen("wait", agent) as reader:
        assert reader.stdout.readline().startswith(f"== {agent} completed")
        reader.kill()

    (completion,) = hub.wait(agent)
    assert (completion["seq"], completion["redelivered"], len(completion["text"])) == (1, True, 1000000)
    assert hub.wait() == []


def test_output_that_cannot_be_written_is_not_acknowledged(hub):
    agent = hub.spawn("echo precious")
    with open("/dev/full", "w") as full:
        assert "No space left" in hub.ctl("wait", agent, stdout=full, status=1).stderr
    assert [each["text"] for each in hub.wait()] == ["precious\n"]


def test_a_dead_worker_is_node_lost_with_its_partial_answer(fleet, hub, node):
    agent = hub.spawn("echo half; sleep 600")
    hub.await_log(agent, "half")
    kill_workers(node.directory)

    (completion,) = hub.wait(agent)
    assert (completion["state"], completion["reason"]) == ("failed", "node_lost")
    assert (completion["text"], completion["partial_answer"]) == (None, "half\n")


def test_a_silent_node_is_lost_and_its_late_result_is_superseded(impatient_fleet):
    hub, node, gate = impatient_fleet.hub, impatient_fleet.add_node(), impatient_fleet.gate()
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")
    node["node"].process.send_signal(signal.SIGSTOP)

    (first,) = hub.wait(agent)
    assert (first["reason"], first["superseded"]) == ("node_lost", False)

    gate.open()
    wait_until(lambda: not worker_pids(node.directory))
    node["node"].process.send_signal(signal.SIGCONT)
    (late,) = wait_until(hub.wait)
    assert (late["seq"], late["text"], late["superseded"]) == (2, "done\n", True)
    assert (hub.json("show", agent)["status"], hub.wait(), gate.runs()) == ("failed", [], 1)


@pytest.mark.parametrize("absent", ["relay", "node"])
def test_a_relay_outage_or_an_announced_stop_loses_no_node(impatient_fleet, absent):
    hub, node, gate = impatient_fleet.hub, impatient_fleet.add_node(), impatient_fleet.gate()
    daemon = daemon_of(impatient_fleet, node, absent)
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")

    assert daemon.stop() == 0
    assert hub.json("wait", "--timeout", "3s", status=4)["pending"] == [agent]
    daemon.start()
    gate.open()
    assert_delivered_once(hub, agent, gate)


def test_a_node_with_a_wiped_ledger_runs_nothing_again(fleet, hub, node):
    gate = fleet.gate()
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")
    node["node"].kill()
    for path in node["node"].state.glob("ledger.db*"):
        path.unlink()
    node["node"].start()

    (completion,) = hub.wait(agent)
    assert completion["reason"] == "node_lost" and "ledger" in completion["error"]
    assert gate.runs() == 1


def test_a_hub_restored_from_a_backup_runs_nothing_again(fleet):
    hub, daemon, backup = fleet.hub, fleet.hub["hub"], fleet.directory / "backup"
    first = fleet.add_node("first", MaxAgents=1)
    blocker, queued, unknown = fleet.gate("blocker"), fleet.gate("queued"), fleet.gate("unknown")
    blocker_id, queued_id = hub.spawn(blocker.script), hub.spawn(queued.script)
    hub.await_log(blocker_id, "started")
    daemon.stop()
    shutil.copytree(daemon.state, backup)
    daemon.start()

    blocker.open(), queued.open()
    assert len(hub.wait("--all")) == 2
    unknown_id = hub.spawn(unknown.script)
    hub.await_log(unknown_id, "started")
    fleet.add_node("second")

    # The node that has never seen the queued turn is the first to report.
    daemon.stop(), first["node"].stop()
    shutil.rmtree(daemon.state)
    shutil.copytree(backup, daemon.state)
    daemon.start()
    hub.await_node("second")
    first["node"].start()
    hub.await_node("first")
    unknown.open()

    outcomes = {each["agent_id"]: each["reason"] or each["text"] for each in hub.wait("--all")}
    assert outcomes == {blocker_id: "result_forgotten", queued_id: "result_forgotten", unknown_id: "done\n"}
    assert (blocker.runs(), queued.runs(), unknown.runs()) == (1, 1, 1)


def test_a_frozen_worker_is_killed_after_a_stop(fleet, hub, node):
    agent = hub.spawn("echo up; sleep 600")
    hub.await_log(agent, "up")
    (worker,) = worker_pids(node.directory)
    os.kill(worker, signal.SIGSTOP)
    hub.ctl("stop", agent)

    (completion,) = hub.wait(agent)
    assert (completion["state"], completion["reason"]) == ("cancelled", "stopped")
    assert worker_pids(node.directory) == []


def test_workspaces_are_deleted_though_the_launcher_dies_with_the_request(hub, node):
    launcher = node["launcher"]
    agents = {hub.spawn("true") for _ in range(132)}
    wait_until(lambda: hub["hub"].log().count("Turn 1 completed") == len(agents))

    launcher.process.send_signal(signal.SIGSTOP)
    while hub.wait():
        continue
    archived = agents - {agent["agent_id"] for agent in hub.json("list")["agents"]}
    # This reaches the node after the orders to archive.
    last = hub.spawn("true")
    wait_until(lambda: f"{last}: Launching" in node["node"].log())
    launcher.kill()
    launcher.start()

    assert archived
    wait_until(lambda: archived.isdisjoint(os.listdir(launcher.state / "agents")))
