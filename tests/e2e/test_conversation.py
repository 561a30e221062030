"""Steering and continuing an agent, with the real Claude Code against a scripted API."""

import json

import pytest

from support import claude
from support.fleet import wait_until
from support.messages_api import TOKENS_PER_RESPONSE, bash, say, script


@pytest.fixture
def node(fleet, api):
    return fleet.add_node(**claude.node_settings(api.url))


def next_turn(hub, agent, text):
    hub.json("send", agent, text)
    (completion,) = hub.wait(agent)
    return completion


def conversation(api):
    return json.dumps(api.requests[-1]["body"]["messages"])


def transcripts(fleet):
    return fleet.directory.glob("node/state/launcher/agents/*/home/.claude/projects/*/*.jsonl")


def await_steer(fleet, text):
    """Claude Code notes a message in its transcript as soon as it has queued it."""
    wait_until(lambda: any(text.encode() in path.read_bytes() for path in transcripts(fleet)))


def test_a_message_steers_the_turn_that_is_running(fleet, hub, api):
    gate = fleet.gate()
    agent = hub.spawn(script(bash(gate.script), say("Unsteered.")))
    wait_until(gate.runs)

    hub.json("send", agent, script(say("Changed course.")))
    await_steer(fleet, "Changed course.")
    gate.open()

    (completion,) = hub.wait(agent)
    assert (completion["turn"], completion["text"]) == (1, "Changed course.")
    assert conversation(api).count("Changed course.") == 1
    assert hub.wait(agent) == []


def test_a_message_during_the_last_response_is_answered_in_that_turn(fleet, hub, api):
    # The API cannot answer while the test holds its lock.
    with api.lock:
        agent = hub.spawn(script(say("First.")))
        await_steer(fleet, "First.")
        hub.json("send", agent, script(say("Second.")))
        await_steer(fleet, "Second.")

    (completion,) = hub.wait(agent)
    assert (completion["turn"], completion["text"]) == (1, "Second.")
    assert completion["usage"]["tokens"] == len(api.requests) * TOKENS_PER_RESPONSE
    assert hub.wait(agent) == []


def test_a_message_that_races_the_end_is_answered_exactly_once(hub, api):
    for delay in 0, 0.01, 0.03, 0.1:
        api.requests.clear()
        agent = hub.spawn(script(say("First.", delay=delay)))
        wait_until(lambda: api.requests)
        hub.json("send", agent, script(say("Second.")))

        answers = []
        while completions := hub.wait(agent):
            answers += [completion["text"] for completion in completions]
        assert answers in (["Second."], ["First.", "Second."])
        assert len(api.requests) == 2 and conversation(api).count("Second.") == 1


def test_a_later_turn_continues_the_session_after_a_node_restart_and_counts_only_itself(hub, node, api):
    first = hub.run(script(bash("echo kept >note"), say("Noted.")))
    node["node"].restart()
    hub.await_node("node")

    second = next_turn(hub, first["agent_id"], script(bash("cat note"), bash("cat note"), say("{{result}}")))
    assert (second["turn"], second["text"]) == (2, "kept")
    assert len({request["session"] for request in api.requests}) == 1 and "echo kept" in conversation(api)
    assert [each["usage"]["tokens"] / TOKENS_PER_RESPONSE for each in (first, second)] == [2, 3]
    assert second["usage"]["cost_usd"] == pytest.approx(first["usage"]["cost_usd"] * 1.5)
    assert first["usage"]["cost_usd"] > 0 and not second["usage"]["cost_unreported"]


def test_a_stopped_agent_continues_its_session(fleet, hub, api):
    gate = fleet.gate()
    agent = hub.spawn(script(bash(gate.script)))
    wait_until(gate.runs)
    hub.ctl("stop", agent)
    assert [completion["reason"] for completion in hub.wait(agent)] == ["stopped"]

    completion = next_turn(hub, agent, script(say("Back.")))
    assert (completion["text"], completion["usage"]["tokens"]) == ("Back.", TOKENS_PER_RESPONSE)
    assert str(gate.path) in conversation(api) and gate.runs() == 1


def test_usage_is_right_after_claude_code_was_killed(hub):
    first = hub.run(script(say("One.")))
    killed = next_turn(hub, first["agent_id"], script(bash("kill -KILL $PPID")))
    third = next_turn(hub, first["agent_id"], script(say("Three.")))

    assert killed["reason"] == "harness_failed" and killed["usage"]["cost_unreported"]
    assert third["text"] == "Three." and third["usage"] == pytest.approx(first["usage"])


def test_a_budget_spans_the_turns(hub):
    budget = json.dumps({"budget": {"max_tokens": int(3.5 * TOKENS_PER_RESPONSE)}})
    first = hub.run(script(bash("true"), say("Two responses.")), "--constraints", budget)

    second = next_turn(hub, first["agent_id"], script(bash("true"), bash("sleep 600")))
    assert second["reason"] == "budget_exceeded"
    assert TOKENS_PER_RESPONSE < second["usage"]["tokens"] <= 2 * TOKENS_PER_RESPONSE


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("torn")])
def test_a_lost_transcript_fails_one_turn(fleet, hub, api, damage):
    agent = hub.run(script(say("Forgotten.")))["agent_id"]
    (transcript,) = transcripts(fleet)
    damage(transcript)

    assert next_turn(hub, agent, script(say("Unheard.")))["reason"] == "session_lost"
    assert len(api.requests) == 1
    assert next_turn(hub, agent, script(say("Afresh.")))["text"] == "Afresh."
    assert "Forgotten." not in conversation(api)
