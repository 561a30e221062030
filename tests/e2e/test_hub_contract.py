"""The hub's tools and constraints, with the shell harness and a stand-in for Claude Code."""

import json
import os
import subprocess

import pytest

from support.fleet import wait_until

# Reports as many tokens as the last word of its prompt says, then works until it is stopped.
SPENDER = """#!/usr/bin/python3
import json, sys, time
tokens = int(json.loads(sys.stdin.readline())["message"]["content"].split()[-1])
open("draft", "w").close()
message = {"id": "m", "usage": {"input_tokens": tokens}}
print(json.dumps({"type": "assistant", "message": message}), flush=True)
time.sleep(600)
"""


def constraints(**values):
    return "--constraints", json.dumps(values)


def test_a_batch_spawns_all_or_none_and_can_be_repeated(hub):
    assert "prompt is empty" in hub.call("SpawnAgents", "s", json.dumps({"prompts": ["echo a", " "]})).stderr
    assert hub.json("list")["agents"] == []

    ids, again = (
        hub.tool("SpawnAgents", prompts=["echo a", "echo b"], request_id="r")["agent_ids"] for _ in "12"
    )
    assert ids == again
    assert {each["agent_id"]: each["text"] for each in hub.wait("--all")} == dict(zip(ids, ["a\n", "b\n"]))


def test_a_message_continues_in_the_same_workspace_on_the_same_node(fleet, hub, node):
    agent = hub.run("echo kept >file")["agent_id"]
    fleet.add_node("roomier", MaxAgents=9)
    node["node"].restart()

    sent = [hub.json("send", "--request-id", "once", agent, "cat file") for _ in "12"]
    assert sent == [{"agent_id": agent, "mode": "continue", "turn": 2}] * 2
    assert [(each["turn"], each["machine"], each["text"]) for each in hub.wait("--all")] == [
        (2, "node", "kept\n")
    ]


def test_a_message_that_the_harness_cannot_take_is_the_next_turn_even_across_a_crash(fleet, hub):
    gate = fleet.gate()
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")
    hub.ctl("send", agent, "echo second")
    hub["hub"].kill()
    hub["hub"].start()
    gate.open()

    assert [each["text"] for each in hub.wait("--all")] == ["done\n", "second\n"]


def test_a_stop_discards_earlier_messages_but_not_later_ones(hub):
    agent = hub.spawn("trap 'sleep 1; exit' TERM; echo up; sleep 600 & wait")
    hub.await_log(agent, "up")
    hub.ctl("send", agent, "echo before")
    hub.ctl("stop", agent)
    hub.ctl("send", agent, "echo after")

    assert [each["reason"] or each["text"] for each in hub.wait("--all")] == ["stopped", "after\n"]


def test_an_agent_that_never_started_cannot_be_continued(fleet):
    agent = fleet.hub.spawn("true")
    fleet.hub.ctl("stop", agent)
    assert fleet.hub.json("send", agent, "go on", status=3)["error"]["code"] == "session_lost"


@pytest.mark.parametrize(
    "answer, complaint",
    [
        ('Done. {not this}\n```json\n{"status": "ok", "files": ["a}"], "note": null}\n```', None),
        ("All fine!", "does not end in a JSON object"),
        ('{"status": "meh", "files": [1], "note": 1}', "status is not one of"),
        ('{"status": "ok", "files": [1]}', 'lacks "note"'),
        ('{"status": "ok", "files": [], "note": 1}', '"files" is missing or empty'),
    ],
)
def test_output_validation(hub, answer, complaint):
    rules = {"allowed_statuses": ["ok"], "required_fields": ["note"], "non_empty_fields": ["files"]}
    completion = hub.run(f"cat <<'END'\n{answer}\nEND", *constraints(output_validation=rules), status=None)

    if complaint:
        assert (completion["reason"], completion["partial_answer"]) == ("contract_violation", answer + "\n")
        assert complaint in completion["error"]
    else:
        assert completion["result"] == {"status": "ok", "files": ["a}"], "note": None}


def test_a_soft_pin_prefers_its_machine_and_a_hard_one_waits_for_it(fleet, hub):
    fleet.add_node("small", MaxAgents=1)
    gate = fleet.gate()
    first = hub.spawn(gate.script, *constraints(machine="small", pin="soft"))
    hard = hub.spawn("true", "--machine", "small")

    assert hub.run("true", *constraints(machine="small", pin="soft"))["machine"] == "node"
    hub.await_log(first, "started")
    assert [each["agent_id"] for each in hub.tool("ListWorkerPeers")["workers"]] == [first]
    gate.open()
    assert [each["machine"] for each in hub.wait(first, hard)] == ["small", "small"]


def test_a_node_can_require_a_pin_and_choose_its_hubs(fleet):
    fleet.add_node("picky", RequirePin="yes", ServeHubs="own*")
    second = fleet.add_hub("second")
    second.await_node("picky")

    assert fleet.hub.run("true", "--machine", "picky")["state"] == "completed"
    assert "only work that names it" in fleet.hub.run("true", "--timeout", "50ms", status=3)["error"]
    assert "--serve-hubs" in second.run("true", "--machine", "picky", "--timeout", "50ms", status=3)["error"]


def test_a_hub_budget_stops_every_turn_and_refuses_more(fleet):
    hub, claude = fleet.hub, fleet.shared / "claude"
    claude.write_text(SPENDER)
    claude.chmod(0o755)
    fleet.add_node(
        Harness="claude-code", ClaudePath=claude, AgentEnvironment="ANTHROPIC_API_KEY=made-up", MaxAgents=2
    )
    assert "needs budget.max_tokens" in hub.call("SetBudget", "td", "0", "1").stderr
    assert hub.call("SetBudget", "td", "1000", "0").returncode == 0

    # Neither passes the cap alone, and the third never starts.
    agents = hub.tool(
        "SpawnAgents",
        prompts=["spend 600", "spend 600", "spend 1"],
        constraints={"mutates_workspace": True},
    )["agent_ids"]
    ended = {each["agent_id"]: each for each in hub.wait("--all")}
    assert {(each["state"], each["reason"]) for each in ended.values()} == {("failed", "budget_exceeded")}
    assert [ended[agent]["usage"]["tokens"] for agent in agents] == [600, 600, 0]
    assert ended[agents[0]]["usage"]["cost_unreported"]
    assert "b/draft" in hub.ctl("diff", agents[0]).stdout

    hub["hub"].restart()
    assert hub.json("spawn", "more", status=None)["error"]["code"] == "budget_exceeded"
    assert hub.json("send", agents[0], "more", status=None)["error"]["code"] == "budget_exceeded"


def test_the_oldest_workspace_makes_room_and_unpushed_edits_go_last(fleet):
    hub, node = fleet.hub, fleet.add_node(DiskMax="5M")
    fill = "head -c 2000000 /dev/zero >$HOME/big; echo edit >file"
    edited = hub.run(fill, "--mutates-workspace")["agent_id"]
    oldest, newest = (hub.run(fill)["agent_id"] for _ in "12")
    hub.run("true")

    wait_until(lambda: not (node["launcher"].state / "agents" / oldest).exists())
    for agent in edited, oldest, newest:
        hub.ctl("send", agent, "cat file")
    outcomes = {each["agent_id"]: each["reason"] or each["text"] for each in hub.wait("--all")}
    assert outcomes == {edited: "edit\n", oldest: "session_lost", newest: "edit\n"}


def test_a_node_under_its_free_space_floor_refuses_work(fleet):
    fleet.add_node(KeepFree="1000T")
    completion = fleet.hub.run("true", status=3)
    assert completion["reason"] == "storage_full" and "KeepFree=" in completion["error"]


def test_two_collectors_do_not_wait_for_each_other(fleet, hub):
    gates = [fleet.gate(f"gate{n}") for n in range(4)]
    agents = [hub.spawn(gate.script) for gate in gates]
    with hub.popen("wait", "--all", "--json") as one, hub.popen("wait", "--all", "--json") as other:
        for agent, gate in zip(agents, gates):
            gate.open()
            wait_until(lambda: hub.json("show", agent)["status"] == "completed")
        try:
            results = [json.loads(each.communicate(timeout=30)[0]) for each in (one, other)]
        except subprocess.TimeoutExpired:
            one.kill(), other.kill()
            raise
    assert sorted(each["seq"] for result in results for each in result["completions"]) == [1, 2, 3, 4]


def test_a_reply_stays_within_its_size_when_the_answer_is_not_text(hub):
    hub.spawn("head -c 100000 /dev/zero | tr '\\0' '\\377'")
    reply = json.loads(hub.call("WaitForAgents", "s", "{}").stdout)["data"][0]
    assert 30000 < len(reply.encode()) <= 42000


def test_a_message_that_is_dropped_is_mentioned(fleet):
    agent = fleet.hub.spawn("true", "--flavor", "shell", "--timeout", "2s")
    assert fleet.hub.json("send", agent, "echo more")["mode"] == "continue"
    assert "message that waited for this turn was dropped" in fleet.hub.wait(agent)[0]["error"]


def test_the_fleets_figures_follow_its_load(fleet, hub):
    agent = hub.spawn(fleet.gate().script)
    hub.await_log(agent, "started")
    fleet.add_node("gone")["node"].stop()
    hub.await_node("gone", "away")
    assert hub.nodes()["node"]["cpus"] == len(os.sched_getaffinity(0))

    assert hub.json("nodes")["fleet"] == {
        "free_agent_slots": 3,
        "node_free_agents": 3,
        "worker_free_slots": 0,
        "connected_workers": 1,
        "node_max_agents": 4,
        "node_running_agents": 1,
        "nodes_unreachable": 1,
        "errors": [],
    }
