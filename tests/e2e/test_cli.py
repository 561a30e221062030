"""nfltrctl's verbs for agents, as a person or a script uses them."""

import os
import pty
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.fleet import wait_until, worker_pids


def on_terminal(hub, *arguments):
    primary, secondary = pty.openpty()
    with hub.popen(*arguments, stdout=secondary, stderr=secondary):
        os.close(secondary)
        output = b""
        try:
            while chunk := os.read(primary, 65536):
                output += chunk
        except OSError:  # The terminal has hung up.
            os.close(primary)
    return output.decode()


def test_spawn_wait_prints_the_answer_and_nothing_else(hub):
    result = hub.ctl("spawn", "--wait", "echo answer; echo chatter >&2")
    assert (result.stdout, result.stderr) == ("answer\n", "")


def test_exit_statuses_tell_outcomes_apart(fleet, hub):
    assert "status 7" in hub.ctl("spawn", "--wait", "exit 7", status=1).stderr
    assert "--bogus is not an option" in hub.ctl("spawn", "--bogus", "true", status=2).stderr
    assert hub.json("show", "a000000000000", status=3)["error"]["code"] == "NOT_FOUND"
    assert hub.run("sleep 600", "--timeout", "200ms", status=4)["reason"] == "max_runtime_exceeded"
    assert fleet.relay.json("list", status=5)["error"]["code"] == "daemon_unreachable"


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["spawn", " \n"], "prompt is empty"),
        (["spawn", "echo", "hi"], "quote what has spaces"),
        (["spawn", "--timeout", "soon", "true"], "duration such as"),
        (["spawn", "--label", "gpu", "true"], "KEY=VALUE"),
        (["spawn", "--constraints", "{", "true"], "Not valid JSON"),
        (["spawn", "--constraints", '{"machin": "x"}', "true"], "Unknown key constraints.machin"),
        (["spawn", "--constraints", '{"timeout_ms": -1}', "true"], "timeout_ms must be"),
        (["spawn", "--constraints", '{"budget": {"max_usd": 1}}', "true"], "needs budget.max_tokens"),
        (["spawn", "--machine", "a", "--constraints", '{"machine": "b"}', "true"], "given twice"),
        (["spawn", b"echo \xff"], "not UTF-8"),
        (["node"], "not a whole command. Add one of: join, login"),
        (["schedule", "remove", "x"], "no command schedule remove. After schedule comes one of: add,"),
        (["spawn", "-xw", "true"], "-x is not an option"),
        (["spawn", "--wait=1", "true"], "--wait takes no value"),
        (["spawn", "true", "--repo"], "--repo needs a value"),
        (["node", "exec", "ls", "-l"], "put -- before arguments that start with a dash"),
        (["lst"], "There is no command lst"),
    ],
)
def test_bad_usage_names_the_cause_and_spawns_nothing(fleet, arguments, cause):
    assert cause in fleet.hub.ctl(*arguments, status=2).stderr
    assert fleet.hub.json("list")["agents"] == []


def test_help_is_there_for_all_commands_for_a_group_and_for_one(bare_fleet):
    def ask(line):
        return machine.ctl(*line.split()).stdout

    machine = bare_fleet.machine("alone")
    assert "\nAgents:\n  spawn " in ask("--help") == ask("help")
    assert "hook revoke" in ask("hook --help") == ask("help hook") and "  spawn" not in ask("help hook")
    assert "--github" in ask("hook add --help") == ask("help hook add")


def test_large_prompts_and_answers_arrive_byte_for_byte(hub):
    prompt = "#" + "é" * 2_000_000 + "\nwc -c <$0"
    assert hub.run(prompt)["text"] == f"{len(prompt.encode())}\n"
    assert hub.json("spawn", "-", stdin="#" * 5_000_000, status=3)["error"]["code"] == "LIMIT_EXCEEDED"

    binary = b"python3 -c 'import sys; sys.stdout.buffer.write(bytes(range(256)) * 40000)'"
    assert hub.ctl("spawn", "--wait", "-", stdin=binary).stdout == bytes(range(256)) * 40000


def test_a_request_id_makes_a_repeated_spawn_the_same_spawn(fleet, hub):
    gate = fleet.gate()
    gate.open()
    first, again = (hub.run(gate.script, "--request-id", "nightly") for _ in range(2))

    assert (again["agent_id"], again["text"], again["redelivered"]) == (first["agent_id"], "done\n", True)
    assert hub.run("true", "--request-id", "nightly", status=3)["error"]["code"] == "request_id_reused"
    assert gate.runs() == 1


def test_an_interrupted_wait_names_the_agent_and_leaves_it_running(fleet, hub):
    gate = fleet.gate()
    with hub.popen("spawn", "--wait", gate.script) as waiting:
        wait_until(gate.runs)
        waiting.send_signal(signal.SIGINT)
        note = waiting.communicate(timeout=30)[1]

    gate.open()
    (completion,) = hub.wait()
    assert f"nfltrctl wait {completion['agent_id']}" in note and completion["text"] == "done\n"


def test_show_consumes_nothing_and_wait_prints_once(hub):
    agent = hub.spawn("echo result")
    wait_until(lambda: "result\n" in hub.ctl("show", agent).stdout.partition("==")[2])

    assert hub.ctl("wait", agent).stdout == f"== {agent} completed on node\nresult\n"
    assert hub.ctl("wait", agent).stdout == ""
    assert hub.json("show", agent)["completions"][0]["delivered"]


def test_logs_follow_until_the_turn_ends(fleet, hub):
    gate = fleet.gate()
    with hub.popen("logs", "-f", hub.spawn(gate.script)) as following:
        assert following.stdout.readline() == "started\n"
        gate.open()
        assert (following.stdout.read(), following.wait(30)) == ("done\n", 0)


def test_a_terminal_gets_progress_and_no_control_characters(hub):
    output = on_terminal(hub, "spawn", "--wait", "sleep 1.5; printf '\\033]0;owned\\007' # \x1b[2J")
    assert "on node, 1s" in output and "\\x1b]0;owned\\x07" in output
    assert "\x1b" not in on_terminal(hub, "list")


def test_stop_ends_a_running_and_a_queued_turn(fleet):
    hub, node, queued_gate = fleet.hub, fleet.add_node(MaxAgents=1), fleet.gate()
    running, queued = hub.spawn("echo half; sleep 600"), hub.spawn(queued_gate.script)
    hub.await_log(running, "half")
    stop = hub.ctl("stop", "--reason", "Wrong branch.", queued, "zzz", running, status=3)
    assert "no agent zzz" in stop.stderr

    outcomes = [(each["state"], each["error"], each["partial_answer"]) for each in hub.wait(queued, running)]
    assert outcomes == [("cancelled", "Wrong branch.", None), ("cancelled", "Wrong branch.", "half\n")]
    wait_until(lambda: not worker_pids(node.directory))
    assert queued_gate.runs() == 0


def test_constraints_choose_the_node_and_the_harness(fleet, hub):
    fleet.add_node("big", Labels="gpu=yes, zone=eu", Harness=["upper=tr a-z A-Z", "shell"])

    assert hub.run("quiet", "--label", "gpu=yes")["text"] == "QUIET"
    assert hub.run("echo x", "--machine", "BIG", "--flavor", "shell")["text"] == "x\n"
    assert hub.run("true", "--machine", "node")["machine"] == "node"

    nowhere = hub.run("true", "--label", "zone=us", "--flavor", "shell", "--timeout", "100ms", status=3)
    assert nowhere["reason"] == "no_worker_satisfies_requirements"
    assert "node (it lacks the label zone=us) big (it lacks the label zone=us)" in nowhere["error"]


def test_a_spawn_waits_for_its_machine_to_join(fleet):
    agent = fleet.hub.spawn("echo late", "--machine", "node")
    fleet.add_node()
    assert fleet.hub.wait(agent)[0]["text"] == "late\n"


def test_two_hubs_share_a_nodes_slots_without_exceeding_them(fleet):
    fleet.add_node(MaxAgents=1)
    hubs = [fleet.hub, fleet.add_hub("second")]
    hubs[1].await_node("node")
    alone = f"mkdir {fleet.shared}/busy && sleep 0.02 && rmdir {fleet.shared}/busy"

    with ThreadPoolExecutor(8) as pool:
        states = list(pool.map(lambda hub: hub.run(alone)["state"], hubs * 10))
    assert states == ["completed"] * 20


def test_only_the_newest_settled_agents_and_their_workspaces_are_kept(hub, node):
    oldest = hub.run("true", "--request-id", "first")["agent_id"]
    undelivered = hub.spawn("echo kept")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hub.run, ["true"] * 131))

    kept = {agent["agent_id"] for agent in hub.json("list")["agents"]}
    assert (len(kept), undelivered in kept, oldest in kept) == (129, True, False)
    wait_until(lambda: {path.name for path in (node["launcher"].state / "agents").iterdir()} == kept)
    assert hub.json("spawn", "--request-id", "first", "true")["status"] == "archived"
    assert hub.run("true", "--request-id", "first", status=1)["error"]["code"] == "result_forgotten"


def test_json_holds_a_result_that_is_too_large_for_a_reply(hub):
    completion = hub.run("""printf '{"data": "%0200000d"}' 0""")
    assert completion["result"] == {"data": "0" * 200000}


def test_a_table_is_utf8_in_the_c_locale(hub):
    hub.run("true " + "long " * 100)
    assert hub.ctl("list", env={"LC_ALL": "C"}).stdout.endswith("…\n")


def test_nfltrctl_starts_without_the_libraries_that_few_commands_need(build_dir):
    libraries = subprocess.check_output(["ldd", build_dir / "nfltrctl"], text=True)
    assert "libsystemd" in libraries and not re.findall("curses|tinfo|ini_config|libssl|sqlite", libraries)
