"""nfltrctl in a real terminal: top, tables, id prefixes and completion."""

import json
import random

import pytest

from support.fleet import wait_until
from support.source import SOURCE
from support.terminal import BASH, Terminal

COMPLETIONS = SOURCE / "packaging" / "completions"
HOSTILE = "\x1b]2;owned\x07\x9b2J\u202e"


def queue(hub, n, hub_id="cli"):
    """Agents that wait for a node which never comes."""
    prompts = [f"job {i}" for i in range(n)]
    return hub.tool("SpawnAgents", hub_id, prompts=prompts, constraints={"machine": "absent"})["agent_ids"]


def test_top_follows_agents_of_all_hub_ids_through_a_resize_and_a_hub_restart(fleet, hub):
    gate = fleet.gate()
    with Terminal(hub, columns=130) as terminal:
        terminal.type("nfltrctl top\n")
        terminal.await_text("Nodes: 1/1 up   Agents: 0 running")
        agent = hub.spawn(gate.script, "--hub-id", "project")
        terminal.await_text(f"{agent}  project  running  node")

        terminal.tmux("resize-window", "-x", 50, "-y", 10)
        lines = terminal.await_text(f"{agent}  running").splitlines()
        assert lines[9].startswith("Agents 1-1 of 1")

        hub["hub"].stop()
        assert agent in terminal.await_text("Waiting for the hub")
        gate.open()
        hub["hub"].start()
        terminal.await_text(f"{agent}  completed")


@pytest.mark.parametrize("key", ["q", "C-c"])
def test_top_scrolls_and_gives_the_terminal_back(fleet, key):
    queue(fleet.hub, 30)
    with Terminal(fleet.hub) as terminal:
        before = terminal.run("stty -g")
        terminal.type("nfltrctl top\n")
        terminal.await_text("Agents 1-18 of 30")
        terminal.press("End")
        terminal.await_text("Agents 13-30 of 30")
        terminal.press(key)

        wait_until(lambda: terminal.tmux("display", "-p", "#{alternate_on}#{cursor_flag}") == "01\n")
        assert terminal.run("stty -g") == before


def test_top_without_a_terminal_prints_one_plain_frame_with_those_at_work_first(fleet, hub):
    ended, gate = hub.run("exit 1", status=1)["agent_id"], fleet.gate()
    running = hub.spawn(gate.script)
    wait_until(lambda: hub.json("top")["agents_running"])

    frame = hub.ctl("top", env={"TERM": "xterm"}).stdout
    assert frame.startswith("Nodes: 1/1 up   Agents: 1 running, 0 pending, 1 ended") and "\x1b" not in frame
    assert [line.split()[0] for line in frame.splitlines()[-2:]] == [running, ended]
    assert frame.endswith("harness_failed\n")


def test_any_window_of_the_overview_is_a_slice_of_the_whole(hub):
    agents = [agent for n in range(12) for agent in queue(hub, 5, f"id{n}")]
    hub.ctl("stop", *random.Random(1).sample(agents[1:], 39), agents[0])
    whole = hub.json("top")
    assert [each["status"] for each in whole["agents"]] == ["pending"] * 20 + ["cancelled"] * 40

    call = [
        "call",
        "xyz.nfltr.Hub1",
        "/xyz/nfltr/Hub1",
        "xyz.nfltr.Hub1.Manager",
        "Overview",
        "uuuu",
        "0",
        "0",
    ]
    for first, n in (0, 0), (0, 1), (3, 4), (15, 5), (18, 5), (24, 3), (55, 9), (2**32 - 1, 2**32 - 1):
        view = json.loads(
            json.loads(hub.busctl("hub", "--json=short", *call, str(first), str(n)).stdout)["data"][0]
        )
        assert view["agents"] == whole["agents"][first:][:n]
        assert (view["agents_running"], view["agents_pending"], view["agents_ended"]) == (0, 20, 40)


def test_tables_fit_and_line_up_and_nobodys_text_controls_the_terminal(fleet):
    fleet.add_node("a", Labels="zone=日本語", MachineDescription="first " + HOSTILE[-4:] + "語" * 60)
    fleet.add_node("b", Labels="zone=eu", MachineDescription="second")
    agent = fleet.hub.run(f"echo '{HOSTILE}' | tee /dev/stderr; exit 1", status=1)["agent_id"]

    with Terminal(fleet.hub, columns=80) as terminal:
        _, first, second = terminal.run("nfltrctl nodes").splitlines()
        assert first.index("first \\x9b2J\\u202e") + 3 == second.index("second") and first.endswith("…")

        for command in "list", "top --once", f"show {agent}", f"logs {agent}":
            assert "\\x1b" in terminal.run(f"nfltrctl {command}")
        assert "owned" not in terminal.tmux("display", "-p", "#{pane_title}")

        for setting, has_colour in ("", True), ("NO_COLOR=1", False), ("TERM=dumb", False):
            terminal.run(f"{setting} nfltrctl list")
            assert ("\x1b[31mfailed" in terminal.screen(colour=True)) == has_colour


def test_a_unique_prefix_stands_for_an_id_and_an_ambiguous_one_does_nothing(hub):
    agent = hub.spawn("echo first", "--hub-id", "project")
    assert hub.wait("A")[0]["agent_id"] == agent
    assert hub.ctl("logs", agent[:4]).stdout == "first\n"
    assert hub.ctl("send", "--wait", agent[:4], "echo second").stdout == "second\n"

    (other,) = queue(hub, 1)
    refusal = hub.ctl("stop", "a", status=2).stderr
    assert "The ids of 2 agents start with a: " in refusal and agent in refusal and other in refusal
    assert hub.json("show", other[:-1])["status"] == "pending"
    assert hub.json("show", "az", status=3)["error"]["code"] == "NOT_FOUND"

    assert "NOT_FOUND" not in hub.call("StopAgent", "s", '{"agent_id": "a"}').stderr
    assert hub.json("show", other)["status"] == "cancelled"


@pytest.mark.parametrize(
    "shell, loading",
    [
        (BASH, f"source {COMPLETIONS}/nfltrctl.bash"),
        ("zsh -f", f"fpath=({COMPLETIONS} $fpath); autoload compinit; compinit -uD"),
    ],
    ids=["bash", "zsh"],
)
def test_tab_completes_verbs_options_agents_machines_and_hub_ids(hub, shell, loading):
    agent = hub.run("true # $(a):b", "--hub-id", "project")["agent_id"]
    with Terminal(hub, shell, columns=200) as terminal:
        terminal.run(loading)
        for typed, completed in [
            ("spa", "spawn"),
            ("node dr", "node drain"),
            ("--json spawn --mut", "--json spawn --mutates-workspace"),
            ("logs -f ", f"logs -f {agent}"),
            ("spawn --machine ", "spawn --machine node"),
            ("spawn --machine=n", "spawn --machine=node"),
            ("spawn --flavor ", "spawn --flavor shell"),
            ("spawn --pin s", "spawn --pin soft"),
            ("list --hub-id p", "list --hub-id project"),
            ("revoke n", "revoke node"),
            ("fetch --repo conf", "fetch --repo config/"),
        ]:
            terminal.type(f"nfltrctl {typed}\t")
            terminal.await_text(f"$ nfltrctl {completed}")
            terminal.press("C-u")
            wait_until(lambda: "$ nfltrctl" not in terminal.screen())
