"""The documented commands make a fleet of three machines, in which the real Claude Code does a job."""

import json

from support import claude, messages_api
from support.fleet import wait_until
from support.installed import HUB, Account, agent_path, scope_of
from support.messages_api import bash, say, script

API_PORT = 8080
API_UNIT = f"""
[Service]
ExecStart=/usr/bin/python3 /srv/messages_api.py --port {API_PORT} --record /srv/requests
[Install]
WantedBy=multi-user.target
"""
CLAUDE = "/home/carol/.local/share/claude/versions/pinned"


def prepare_node(host):
    """Lays Claude Code out as its installer does, and points agents at the scripted API."""
    host.add_user("carol", sudo=True)
    host.run(f"install -D /srv/claude {CLAUDE} && chown -R carol: /home/carol && chmod 700 /home/carol")
    host.run(f"mkdir ~/.local/bin && ln -s {CLAUDE} ~/.local/bin/claude", user="carol")
    host.write(
        "/etc/nfltr/node.conf.d/api.conf",
        f"AgentEnvironment=ANTHROPIC_BASE_URL=http://127.0.0.1:{API_PORT}\n",
    )
    host.write("/etc/systemd/system/api.service", API_UNIT)
    host.run("systemctl enable --now api")


def assert_claude_answers(alice, node):
    node.wait_until(f"ss -Hltn sport = :{API_PORT} | grep -q .")
    prompt = script(bash("echo $(id -un) on $(uname -n)"), say("I am {{result}}."))
    completion = alice.json("spawn", "--wait", prompt, timeout=90)

    assert (completion["text"], completion["machine"]) == ("I am nfltr-agent on build1.", "build1")
    assert completion["usage"]["tokens"] == 2 * messages_api.TOKENS_PER_RESPONSE
    assert completion["usage"]["cost_usd"] > 0


def assert_visible_to_systemd_tools_and_keeps_its_secret(alice, node):
    command = "env >environment; touch started; until [ -e go ]; do sleep 0.05; done"
    agent = alice.json("spawn", script(bash(command), say("Done.")))["agent_id"]
    root, scope = Account(node), scope_of(agent)
    node.wait_until(f"test -e {root.workspace(agent)}/started")

    status = root.systemctl("status", scope)
    assert "active (running)" in status and "nfltr-agents.slice" in status and "/harness/claude" in status
    members = alice.busctl("introspect", HUB, agent_path(agent)).stdout.splitlines()
    properties = {row[0]: row[3] for row in map(str.split, members) if row[1] == "property"}
    assert (properties[".Status"], properties[".Machine"]) == ('"running"', '"build1"')

    environment = node.run(["cat", f"{root.workspace(agent)}/environment"]).stdout
    assert f"NFLTR_AGENT_ID={agent}" in environment
    assert claude.API_KEY not in environment
    assert claude.API_KEY not in root.systemctl("show", "--all", "nfltr*")

    root.release(agent)
    assert alice.completion(agent)["text"] == "Done."
    wait_until(lambda: "Bash" in node.journal("--unit", scope, "--identifier=nfltr-agent"), what="its log")


def test_claude_code_runs_through_a_relay_and_again_after_each_reboot(network):
    share = {"/srv/claude": claude.executable(), "/srv/messages_api.py": messages_api.__file__}
    relay, laptop, node = hosts = network.boot("relay", "laptop", "build1", share=share)
    for host in hosts:
        host.install()
    relay.add_user("rita", sudo=True)
    laptop.add_user("alice")
    prepare_node(node)
    alice = Account(laptop, "alice")

    token = relay.run("sudo nfltrctl relay init --address relay", user="rita").stdout.strip()
    alice.run(f"nfltrctl hub join {token}")
    token = alice.run("nfltrctl invite build1").stdout.strip()
    node.run(f"sudo nfltrctl node join {token} --allow-all-tools", user="carol")
    node.run("sudo nfltrctl node login", user="carol", stdin=f"{claude.API_KEY}\n")

    assert_claude_answers(alice, node)
    assert_visible_to_systemd_tools_and_keeps_its_secret(alice, node)

    for host in hosts:
        host.reboot()
        assert_claude_answers(alice, node)

    requests = node.run("cat /srv/requests").stdout.splitlines()
    assert {json.loads(line)["api_key"] for line in requests} == {claude.API_KEY}
    for host in hosts:
        assert claude.API_KEY not in host.journal("--output=export")
        assert Account(host).systemctl("list-units", "--failed", "--no-legend", "nfltr*") == ""
