"""The hub on the real buses: who may call it, and what it announces."""

import json

from support.fleet import wait_until
from support.installed import CLI_HUB_PATH, HUB, Account, agent_path
from support.source import example_script

SPAWN = ["call", HUB, CLI_HUB_PATH, f"{HUB}.Hub", "SpawnAgent", "s", '{"prompt": "echo by busctl"}']
INVITE = ["call", HUB, "/xyz/nfltr/Hub1", f"{HUB}.Manager", "Invite", "ss", "other", "node"]


def assert_refused(account, action, *commands):
    for command in commands:
        result = account.run(command, status=3 if command[0] == "nfltrctl" else 1)
        assert result.stdout == ""
        # busctl words the refusal itself.
        assert (action if command[0] == "nfltrctl" else "Access denied") in result.stderr


def test_an_unauthorised_user_can_neither_spawn_nor_read_results(host, root):
    bob, agent = Account(host, "bob"), root.start("echo started; echo private")
    on_agent = ["busctl", "call", HUB, agent_path(agent), f"{HUB}.Agent"]

    assert_refused(
        bob,
        "xyz.nfltr.hub.operate",
        ["nfltrctl", "spawn", "true"],
        ["nfltrctl", "list"],
        ["nfltrctl", "top"],
        *(["nfltrctl", verb, agent] for verb in ("wait", "show", "logs", "stop")),
        ["busctl", *SPAWN],
        ["busctl", "call", HUB, CLI_HUB_PATH, f"{HUB}.Hub", "WaitForAgents", "s", "{}"],
        [*on_agent, "Show"],
        [*on_agent, "ReadAnswer", "u", "1"],
    )
    assert "private" not in bob.run(["busctl", "introspect", HUB, agent_path(agent)]).stdout
    assert bob.json("status")["hub"]["connected"] is True
    assert [each["agent_id"] for each in root.json("list")["agents"]] == [agent]
    assert root.completion(agent)["text"] == "started\nprivate\n"


def test_a_member_of_the_group_may_operate_but_not_manage(host, root):
    alice = Account(host, "alice")
    host.run("usermod --append --groups nfltr alice")

    assert alice.answer("echo by nfltrctl") == "by nfltrctl\n"
    (reply,) = json.loads(alice.run(["busctl", "--json=short", *SPAWN]).stdout)["data"]
    assert alice.completion(json.loads(reply)["agent_id"])["text"] == "by busctl\n"

    agent = alice.json("top")["agents"][0]["agent_id"]
    alice.run(["nfltrctl", "stop", agent[:-1]])
    assert agent in alice.run(["nfltrctl", "--complete", "show", ""]).stdout
    alice.run(["busctl", "call", HUB, "/xyz/nfltr/Hub1", f"{HUB}.Manager", "Metrics"])

    assert "host" in [peer["name"] for peer in alice.json("presence")["peers"]]
    assert_refused(alice, "xyz.nfltr.hub.manage", ["nfltrctl", "key", "add", "ci"])

    invite, revoke = ["nfltrctl", "invite", "other"], ["nfltrctl", "revoke", "host"]
    assert_refused(alice, "xyz.nfltr.hub.manage", invite, revoke, ["busctl", *INVITE])
    assert "xyz.nfltr.node.manage" in alice.run("nfltrctl node login", stdin="made-up", status=3).stderr
    assert_refused(
        Account(host, "bob"),
        "xyz.nfltr.hub.operate",
        ["nfltrctl", "spawn", "true"],
        ["nfltrctl", "presence"],
    )


def test_the_bus_announces_a_completion_and_the_change_of_status(host, operator):
    agent = operator.start()
    command = f"exec busctl {operator.manager} --json=short monitor {HUB} >/tmp/signals"

    def signals(member, path):
        lines = host.run("cat /tmp/signals").stdout.split("\n")[:-1]
        messages = (each for each in map(json.loads, lines) if each["type"] == "signal")
        return [
            each["payload"]["data"] for each in messages if (each["member"], each["path"]) == (member, path)
        ]

    def statuses():
        return [
            changed["Status"]["data"] for _, changed, _ in signals("PropertiesChanged", agent_path(agent))
        ]

    # Not every busctl says when it has begun.
    def sees_a_call():
        operator.run(["busctl", operator.manager, "call", HUB, "/", "org.freedesktop.DBus.Peer", "Ping"])
        return host.run("grep -q Ping /tmp/signals", check=False).returncode == 0

    with host.started(command, operator.user):
        wait_until(sees_a_call, what="the monitor")
        operator.release(agent)
        wait_until(lambda: "completed" in statuses(), what="PropertiesChanged")
        assert wait_until(lambda: signals("Completed", CLI_HUB_PATH)) == [[1, agent, 1, "completed", ""]]


def test_the_manuals_script_collects_a_result_with_busctl_alone(host, root):
    host.write("/usr/local/bin/ask", example_script("dbus.md"), 0o755)
    host.run("usermod --append --groups nfltr alice")
    alice, text = Account(host, "alice"), "-a \"b\" 'c' \\n 100%s * é\n\n\tend\n"

    assert alice.run(["ask", f"cat <<'END'\n{text}END"]).stdout == text
    assert alice.run(["ask", "true"]).stdout == ""
    assert "failed: harness_failed" in alice.run(["ask", "exit 3"], status=1).stderr
    assert "Access denied" in Account(host, "bob").run(["ask", "true"], status=1).stderr
    assert root.json("wait", "--hub-id", "nightly", status=None)["completions"] == []
