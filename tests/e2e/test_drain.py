"""`nfltrctl node drain`, `abort` and `resume`."""

from support.fleet import TIMEOUT, wait_until, worker_pids
from support.repos import Repo


def test_drain_lets_a_turn_finish_and_sends_new_ones_elsewhere(fleet, hub, node):
    gate = fleet.gate()
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")

    with node.popen("node", "drain") as drain:
        assert drain.stderr.readline() == f"Waiting for 1 running turn: {agent}\n"
        hub.await_node("node", "draining")
        queued = hub.spawn("echo elsewhere")
        fleet.add_node("other")
        assert hub.wait(queued)[0]["machine"] == "other"
        assert drain.poll() is None

        gate.open()
        assert "No agent runs" in drain.communicate(timeout=TIMEOUT)[0] and drain.returncode == 0

    node["node"].kill()
    assert [each["text"] for each in hub.wait(agent)] == ["done\n"]


def test_a_node_stays_drained_across_a_crash_until_it_is_resumed(hub, node):
    assert node.json("node", "drain") == {"draining": True}
    node["node"].kill()
    node["node"].start()
    assert "Draining: it takes no new turn until `nfltrctl node resume`" in node.ctl("status").stdout
    hub.await_node("node", "draining")
    agent = hub.spawn("echo at last")
    assert hub.json("wait", "--timeout", "500ms", status=4)["pending"] == [agent]

    assert node.json("node", "resume") == {"draining": False}
    assert [each["text"] for each in hub.wait(agent)] == ["at last\n"]
    assert "Draining" not in node.ctl("status").stdout


def test_no_wait_returns_while_a_turn_runs_and_a_resume_ends_a_waiting_drain(fleet, hub, node):
    hub.await_log(hub.spawn(fleet.gate().script), "started")
    assert "No agent runs" not in node.ctl("node", "drain", "--no-wait").stdout

    with node.popen("node", "drain") as drain:
        assert "1 running turn" in drain.stderr.readline()
        node.ctl("node", "resume")
        assert "resumed" in drain.communicate(timeout=TIMEOUT)[1] and drain.returncode == 1
    assert len(worker_pids(node.directory)) == 1


def test_abort_fails_each_turn_with_its_partial_answer_and_edits(fleet):
    hub, origin = fleet.hub, Repo.create(fleet.directory / "origin")
    origin.commit(file="one\n")
    node = fleet.add_node(AllowRepo=origin.path)
    agents = [
        hub.spawn(f"echo edit {n} >file; echo half {n}; sleep 600", "--repo", origin.url) for n in (0, 1)
    ]
    for agent in agents:
        hub.await_log(agent, "half")

    node.ctl("node", "abort")
    assert (worker_pids(node.directory), hub.nodes()["node"]["state"]) == ([], "draining")
    node["node"].kill()
    for n, agent in enumerate(agents):
        (done,) = hub.wait(agent)
        assert (done["state"], done["reason"], done["partial_answer"]) == (
            "failed",
            "node_lost",
            f"half {n}\n",
        )
        assert "aborted" in done["error"] and f"+edit {n}" in hub.ctl("diff", agent).stdout


def test_drain_does_not_wait_for_ever_for_a_hub_that_is_away(fleet, hub, node):
    gate = fleet.gate()
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")
    hub["hub"].stop()
    gate.open()
    wait_until(lambda: node.json("status")["node"]["running_agents"] == 0)

    waiting, verdict = node.ctl("node", "drain", status=5, timeout=2 * TIMEOUT).stderr.splitlines()
    assert waiting == f"Waiting for 1 result to reach a hub: {agent}"
    assert agent in verdict and "the hub is away" in verdict

    hub["hub"].start()
    node.ctl("node", "drain")
    assert [each["text"] for each in hub.wait(agent)] == ["done\n"]
