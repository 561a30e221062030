"""A turn ends once, with the right outcome and no process left, however its harness behaves."""

import fcntl
import json
import re
import shlex
from pathlib import Path

import pytest

from support.fleet import wait_until, worker_pids

MIB = 1 << 20


def emit(**line):
    return f"printf '%s\\n' {shlex.quote(json.dumps(line))}\n"


def said(text):
    message = {"id": "m", "content": [{"type": "text", "text": text}], "usage": {"input_tokens": 100}}
    return emit(type="assistant", message=message)


def result(text, **members):
    return emit(type="result", subtype="success", result=text, **members)


class Leftover:
    """A process in a session of its own that ignores SIGTERM, and holds the output and a lock."""

    def __init__(self, path):
        self.path = path
        self.script = f"exec 9>{path}; flock 9; (trap '' TERM; exec setsid sleep 600) &\n"

    def assert_gone(self):
        with self.path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.fixture
def leftover(fleet):
    return Leftover(fleet.shared / "lock")


@pytest.fixture
def fake(fleet):
    """The hub of a node with one slot and a fake Claude Code."""
    fleet.add_node(Harness="claude-code", MaxAgents=1, **fleet.fake_claude())
    return fleet.hub


@pytest.mark.parametrize("ending", ["trap '' TERM; sleep 600", "exit"])
def test_result_stands_though_claude_hangs_or_its_output_stays_open(fake, leftover, ending):
    assert fake.run(leftover.script + result("Done.") + ending)["text"] == "Done."
    leftover.assert_gone()
    assert fake.run(result("Next."))["text"] == "Next."


def test_silent_claude_ends_at_the_timeout_with_its_partial_text(fake):
    completion = fake.run(said("So far.") + "sleep 600", "--timeout", "2s", status=None)
    assert (completion["reason"], completion["partial_answer"]) == ("max_runtime_exceeded", "So far.")


def test_claude_that_did_not_succeed_fails_with_the_cause(fake):
    for prompt, reason, quoted in [
        (result("Forbidden", is_error=True, api_error_status=403), "credential_refused", "Forbidden"),
        (result("Slow down", is_error=True, api_error_status=429), "rate_limited", "Slow down"),
        (result("", num_turns=0), "harness_failed", "no answer"),
        ("echo 'unknown option --effort' >&2; exit 2", "harness_failed", "unknown option --effort"),
        (said("Half"), "harness_failed", "before it finished"),
    ]:
        completion = fake.run(prompt, status=1)
        assert completion["reason"] == reason and quoted in completion["error"], completion


def test_answer_has_every_block_and_usage_counts_once(fake):
    completion = fake.run(said("One. ") + said("Two.") + result("One. ", total_cost_usd=0.25) * 2)
    assert completion["text"] == "One. Two."
    assert completion["usage"] == {"tokens": 100, "cost_usd": 0.25, "cost_unreported": False}


def test_killed_claude_keeps_its_tokens_and_admits_the_unknown_cost(fake):
    completion = fake.run(said("Half") + "kill -KILL $$", status=1)
    assert completion["reason"] == "harness_failed"
    assert completion["usage"] == {"tokens": 100, "cost_usd": 0, "cost_unreported": True}


def test_line_of_100_mb_is_shortened_visibly_in_bounded_memory(fake):
    line = emit(type="user", message={"content": [{"type": "tool_result", "content": "@"}]})
    huge = line.replace("%s\\n", "%s").replace("@", "'; head -c 100M /dev/zero | tr '\\0' x; echo '")
    completion = fake.run(huge + "grep VmHWM /proc/1/status >&2\n" + result("Done."))

    log = fake.ctl("logs", completion["agent_id"]).stdout
    assert completion["text"] == "Done." and "[shortened]" in log
    assert int(re.search(r"VmHWM:\s*(\d+) kB", log)[1]) < 50 * 1024


@pytest.mark.parametrize("sandbox", [{}, {"Sandbox": "none"}], ids=["sandbox", "none"])
def test_no_process_outlives_its_turn(fleet, leftover, sandbox):
    fleet.add_node(**sandbox)
    assert fleet.hub.run(leftover.script + "echo done")["text"] == "done\n"
    leftover.assert_gone()


def test_stop_ends_a_script_that_ignores_sigterm(hub, node, leftover):
    agent = hub.spawn(leftover.script + "trap '' TERM; echo started; sleep 600")
    hub.await_log(agent, "started")
    assert [Path(f"/proc/{pid}/comm").read_text() for pid in worker_pids(node.directory)] == [
        "nfltr-agent\n"
    ]
    hub.ctl("stop", agent)

    (completion,) = hub.wait(agent)
    assert (completion["reason"], completion["partial_answer"]) == ("stopped", "started\n")
    leftover.assert_gone()
    wait_until(lambda: not worker_pids(node.directory))


def test_scripts_run_as_people_write_them(hub):
    for prompt in [
        "\ufeffif true; then\r\n  echo hello\r\nfi\r\n",
        "\ufeff#!/usr/bin/env python3\r\nprint('hello')\r\n",
        "#! /bin/bash -e\n[[ -o errexit ]] && echo hello",
        "cat; echo hello; echo noise >&2",
    ]:
        assert hub.run(prompt)["text"] == "hello\n"


def test_failed_script_says_why(hub):
    completion = hub.run("echo half; echo 'no such table' >&2; exit 3", status=1)
    assert (completion["reason"], completion["partial_answer"]) == ("harness_failed", "half\n")
    assert completion["error"] == "The script exited with status 3: no such table"

    completion = hub.run("#!/no/such/interpreter\n", status=3)
    assert completion["reason"] == "launch_failed" and "/no/such/interpreter" in completion["error"]


def test_endless_answer_fails_and_keeps_the_first_16_mib(hub):
    completion = hub.run("yes", status=1)
    assert (completion["reason"], completion["answer_bytes"]) == ("output_too_large", 16 * MIB)


def test_oversized_log_says_where_it_ends_and_spares_the_answer(hub):
    completion = hub.run("yes | head -c 70M >&2; echo done")
    log = hub.ctl("logs", completion["agent_id"], stdin=b"").stdout
    assert (completion["text"], len(log)) == ("done\n", 64 * MIB)
    assert log.endswith(b"[nfltr: the log has reached its limit and ends here]\n")


def test_command_gets_the_prompt_unchanged_with_model_and_effort(fleet):
    fleet.add_node(Harness=['echo=echo "$NFLTR_MODEL $NFLTR_EFFORT"; cat', "deaf=echo unread"])
    prompt = "$(date) 'quoted' é\r\n" * 10000

    completion = fleet.hub.run(prompt, "--model", "small", "--effort", "low")
    assert completion["text"] == f"small low\n{prompt}"
    assert completion["usage"]["cost_unreported"]
    assert fleet.hub.run(prompt, "--flavor", "deaf")["text"] == "unread\n"


@pytest.mark.parametrize("sandbox", [{}, {"Sandbox": "none"}], ids=["sandbox", "none"])
def test_environment_of_the_daemons_does_not_reach_an_agent(fleet, sandbox):
    node = fleet.add_node(AgentEnvironment="GREETING=hello there", **sandbox)
    node.environment.update(CLAUDECODE="1", CLAUDE_CODE_SESSION_ID="outer", ANTHROPIC_API_KEY="made-up")
    node["launcher"].restart()
    node["node"].restart()

    completion = fleet.hub.run("tr '\\0' '\\n' </proc/$$/environ")
    environment = dict(line.split("=", 1) for line in completion["text"].splitlines())
    assert environment.pop("GREETING") == "hello there"
    assert environment.pop("NFLTR_AGENT_ID") == completion["agent_id"]
    assert sorted(environment) == ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER"]
