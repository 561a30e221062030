"""What the daemons put on record, and what they keep out. tests/system has the journal's side."""

import json

from support.fleet import wait_until
from support.repos import Repo


def logs(fleet):
    return "".join(daemon.log() for machine in fleet.machines for daemon in machine.daemons.values())


def test_no_log_holds_what_an_agent_or_its_user_wrote(fleet):
    hub = fleet.hub
    fleet.add_node(Harness=["shell", "claude-code"], **fleet.fake_claude())

    def says(*lines):
        return "; ".join(f"echo '{json.dumps(line)}'" for line in lines)

    tool = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "canary"}}
    activity = {"type": "assistant", "message": {"content": [{"type": "text", "text": "canary"}, tool]}}
    failure = {"type": "result", "subtype": "canary", "is_error": True, "result": "canary"}
    failed = [
        hub.run("echo canary >&2; exit 1", status=1),
        hub.run(says(activity, failure) + "; echo canary", "--flavor", "claude-code", status=1),
    ]
    assert all("canary" in each["error"] for each in failed)
    assert hub.run("echo canary")["text"] == "canary\n"

    agent = hub.spawn("echo canary started >&2; sleep 600")
    hub.await_log(agent, "started")
    hub.ctl("send", agent, "canary")
    stop = json.dumps({"agent_id": agent, "reason": "canary"})
    assert hub.call("StopAgent", "s", stop).returncode == 0
    assert "canary" in hub.wait(agent)[0]["error"]
    assert "canary" in hub.call("Spawn", "ss", "canary", '{"canary": 1}').stderr

    assert "Refused spawn_agent in the hub id cli" in logs(fleet)
    assert "Turn 1 cancelled: stopped" in logs(fleet)
    assert "canary" not in logs(fleet)


def test_the_reason_for_stopping_a_fetch_stays_out_of_the_nodes_log(fleet):
    hub, origin = fleet.hub, Repo.create(fleet.shared / "origin")
    origin.commit(readme="")
    fleet.add_node(AllowRepo=origin.path)
    with origin.stalled() as await_fetch:
        agent = hub.spawn("true", "--repo", origin.url)
        await_fetch()
        hub.call("StopAgent", "s", json.dumps({"agent_id": agent, "reason": "canary"}))
        assert "canary" in hub.wait(agent)[0]["error"]
    assert "canary" not in logs(fleet)


def test_a_repeated_spawn_is_recorded_once(hub):
    (agent,) = {hub.spawn("true", "--request-id", "once") for _ in range(2)}
    hub.wait(agent)
    wait_until(lambda: f"{agent}: Delivered" in hub["hub"].log())
    assert hub["hub"].log().count("Spawned in the hub id cli") == 1


def test_a_stranger_cannot_flood_the_relays_log(fleet):
    token, node = fleet.hub.ctl("invite", "node").stdout, fleet.start_node("node")
    fleet.hub.ctl("revoke", "node")

    def is_limited():
        node.ctl("node", "join", token, status=3)
        return "Leaving them out" in fleet.relay["relay"].log()

    wait_until(is_limited, timeout=120)
    before = fleet.relay["relay"].log().count("Denied Redeem to 127.0.0.1")
    assert 30 <= before < 60
    for _ in range(5):
        is_limited()
    log = fleet.relay["relay"].log()
    assert log.count("Denied Redeem") == before or "refusals were left out" in log
