"""The real Claude Code as the hub: `orch`, its budget, and the hook that wakes it."""

import contextlib
import json
import os
import pty
import subprocess
import threading

import pytest

from support import claude
from support.fleet import TIMEOUT, wait_until
from support.mcp import Session
from support.messages_api import bash, call, find_step, say, script

NAMES = ["one", "two", "three", "four", "five"]
RUN_TESTS = "for test in test_*.sh; do sh $test && echo pass || echo fail; done"


def tool(name, **arguments):
    return call(f"mcp__nfltr__{name}", arguments)


class User:
    """Someone with Claude Code on their PATH, and a project directory."""

    def __init__(self, hub, api, home):
        self.hub, self.home, self.project = hub, home, home / "project"
        self.project.mkdir()
        (home / "bin").mkdir()
        (home / "bin" / "claude").symlink_to(claude.executable())
        (home / ".gitconfig").write_text("[user]\nname = Alice\nemail = alice@example.invalid\n")
        self.environment = {**claude.environment(api.url, home), "PATH": f"{home}/bin:/usr/bin:/bin"}

    def shell(self, command):
        return subprocess.check_output(
            command, shell=True, cwd=self.project, env=self.environment, text=True
        )

    def ctl(self, *arguments, **options):
        return self.hub.ctl(*arguments, env=self.environment, cwd=self.project, **options)

    @contextlib.contextmanager
    def at_a_terminal(self, *arguments):
        answered = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [claude.API_KEY[-20:]]},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
        }
        (self.home / ".claude.json").write_text(json.dumps(answered))
        screen, terminal = pty.openpty()
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)

        def show():
            with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as output:
                while text := output.read(65536):
                    print(text.decode(errors="replace"), end="")

        with self.hub.popen(*arguments, env=self.environment, cwd=self.project, **streams) as process:
            os.close(terminal)
            threading.Thread(target=show, daemon=True).start()
            try:
                yield
            finally:
                process.terminate()
                process.wait(TIMEOUT)


@pytest.fixture
def user(fleet, api, tmp_path):
    return User(fleet.hub, api, tmp_path)


@pytest.fixture
def claude_node(fleet, api):
    node = fleet.add_node(
        Harness="claude-code",
        ClaudePath=claude.executable(),
        MaxAgents=5,
        AgentEnvironment=[f"ANTHROPIC_BASE_URL={api.url}", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"],
    )
    node.ctl("node", "login", stdin=claude.API_KEY)
    wait_until(lambda: fleet.hub.nodes()["node"]["flavors"] == ["claude-code"])


def test_five_agents_fix_five_tests_from_an_unpushed_commit(user, claude_node):
    user.shell(
        "git init -q --bare ../origin && git clone -q ../origin . && git commit -qm Start --allow-empty"
    )
    user.shell("git push -q origin HEAD")
    for name in NAMES:
        (user.project / name).write_text("broken\n")
        (user.project / f"test_{name}.sh").write_text(f"grep -qx fixed {name}\n")
    user.shell("git add . && git commit -qm 'Add the tests'")
    assert user.shell(RUN_TESTS).split() == ["fail"] * 5
    origin = user.shell("git ls-remote origin")

    briefs = [
        script(bash(f"sed -i s/broken/fixed/ {name} && sh test_{name}.sh && echo passes"), say("{{result}}"))
        for name in NAMES
    ]
    agents = [f"{{{{result[0].agent_ids.{n}}}}}" for n in range(5)]
    goal = script(
        tool(
            "spawn_agents",
            prompts=briefs,
            constraints={"workspace": {"repo": "."}, "mutates_workspace": True},
        ),
        *(tool("wait_for_agents", agent_ids=[agent], timeout_ms=60000) for agent in agents),
        tool("get_result", agent_id=agents[2], part="patch"),
        *(tool("fetch_branch", agent_id=agent) for agent in agents),
        bash("git merge --no-edit " + " ".join(f"nfltr/{agent}" for agent in agents)),
        say(
            "\n".join(
                [*(f"{{{{result[{n}].completions.0.text}}}}" for n in range(1, 6)), "{{result[6].text}}"]
            )
        ),
    )
    report = user.ctl("orch", goal, "--", "--allowedTools", "Bash(git merge *)", timeout=120).stdout

    assert report.count("<<<untrusted-content>>>\npasses\n") == 5, report
    assert "--- a/three\n+++ b/three\n@@ -1 +1 @@\n-broken\n+fixed\n" in report
    assert user.shell(RUN_TESTS).split() == ["pass"] * 5
    assert user.shell("git diff --name-only HEAD@{1} HEAD").split() == sorted(NAMES)
    assert user.shell("git status --porcelain") == ""
    assert user.shell("git ls-remote origin") == origin


def test_a_sessions_budget_binds_it_and_not_the_next_session(fleet, user, claude_node):
    goal = script(
        tool("spawn_agent", prompt=script(bash("true"))),
        tool("wait_for_agents"),
        tool("spawn_agent", prompt="More."),
        say("{{result[1].completions.0.reason}} {{result.error.code}}"),
    )
    report = user.ctl("orch", "--hub-id=capped", "--hub-max-tokens=200", "--hub-max-usd=5", goal).stdout
    assert report == "budget_exceeded budget_exceeded\n"

    session = Session(fleet.hub, "--hub-id=capped")
    session.spawn(script(say("Done.")))
    assert [each["state"] for each in session.wait()] == ["completed"]
    assert session.close() == 0


def test_orch_refuses_before_it_starts_claude_without_its_tools(fleet, user, api):
    session = Session(fleet.hub, "--hub-id=taken")
    assert "is held by" in user.ctl("orch", "--hub-id=taken", "Go.", status=3).stderr
    assert "needs --hub-max-tokens" in user.ctl("orch", "--hub-max-usd=5", "Go.", status=2).stderr
    assert "in quotes" in user.ctl("orch", "fix", "it", status=2).stderr
    assert "nfltrctl up" in user.ctl("orch", "--dir", user.home, "Go.", status=5).stderr
    assert api.requests == []
    assert session.close() == 0


def test_a_completion_wakes_an_idle_session(fleet, node, user, api):
    gate = fleet.gate()
    goal = script(
        tool("spawn_agent", prompt=gate.script),
        say("It is running."),
        tool("wait_for_agents", timeout_ms=0),
        say("It has ended."),
    )
    user.ctl("install-hook")

    def answered_waits():
        results = [
            result for request in api.requests for result in find_step(request["body"]["messages"])[1]
        ]
        return [result for result in results if '"completions"' in result]

    with user.at_a_terminal("orch", goal):
        wait_until(lambda: list(user.home.glob(".cache/nfltr-wake/*")))
        assert "nfltr agents have ended" not in json.dumps(api.requests)
        gate.open()
        result, _ = json.JSONDecoder().raw_decode(wait_until(answered_waits)[0])

    (completion,) = result["completions"]
    assert (completion["state"], completion["redelivered"]) == ("completed", False)
    assert f"nfltr agents have ended: {completion['agent_id']}" in json.dumps(api.requests)


def test_install_hook_keeps_the_other_settings(user):
    theirs = {"hooks": [{"type": "command", "command": "notify-send done"}]}
    original = {"model": "opus", "env": {"A": "é/ü"}, "hooks": {"Stop": [theirs], "SessionStart": [theirs]}}
    target, link = user.home / "dotfile", user.home / ".claude" / "settings.json"
    target.write_text(json.dumps(original))
    target.chmod(0o640)
    link.parent.mkdir()
    link.symlink_to(target)

    def run(*options):
        return json.loads(user.ctl("--json", "install-hook", *options).stdout)["changed"]

    assert [run(), run(), run("--user")] == [True, False, True]
    settings = json.loads(target.read_text())
    (ours,) = settings["hooks"]["Stop"].pop()["hooks"]
    assert settings == original and ours["command"].endswith("'wake-hook' '--user'")

    assert [run("--remove"), run("--remove")] == [True, False]
    assert json.loads(target.read_text()) == original
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640

    for text in '{"model": "opus",', "[]", '{"hooks": {"Stop": {}}}':
        target.write_text(text)
        assert "is left as it is" in user.ctl("install-hook", status=2).stderr
        assert target.read_text() == text
