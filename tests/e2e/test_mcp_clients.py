"""Real MCP clients spawn an agent and get its completion, with either handshake."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import claude
from support.fleet import TIMEOUT
from support.mcp import unframe
from support.messages_api import MessagesApi, call, say, script

SUPPORT = Path(claude.__file__).parent
JOB = "echo $((6 * 7))"


def output_of(command, **options):
    return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=TIMEOUT, **options)


@pytest.mark.parametrize("refused", ["nothing", "server/discover"])
def test_claude_code_gets_a_completion(hub, tmp_path, refused):
    record = tmp_path / "methods"
    arguments = [SUPPORT / "mcp_filter.py", record, refused, hub.build_dir / "nfltrctl", "mcp"]
    server = {"command": sys.executable, "args": list(map(str, arguments)), "env": hub.environment}
    prompt = script(
        call("mcp__nfltr__spawn_agent", {"prompt": JOB, "constraints": {"machine": "node"}}),
        call("mcp__nfltr__wait_for_agents", {"agent_ids": ["{{result.agent_id}}"]}),
        call("mcp__nfltr__wait_for_agents", {"timeout_ms": 0}),
        say("{{result[1].completions.0.text}}|{{result.completions}}"),
    )
    options = ["--allowedTools=mcp__nfltr", "--mcp-config", json.dumps({"mcpServers": {"nfltr": server}})]

    with MessagesApi() as api:
        environment = claude.environment(api.url, tmp_path)
        answer = output_of([claude.executable(), "-p", prompt, *options], env=environment, cwd=tmp_path)

    first, second = answer.strip().split("|")
    assert (unframe(first), second) == ("42\n", "[]")
    assert "Each completion arrives once" in json.dumps(api.requests[-1]["body"])
    methods = record.read_text().split()
    assert (methods[0], "initialize" in methods) == ("server/discover", refused == "server/discover")


@pytest.mark.parametrize("library, version", [("sdk", "2025-11-25"), ("client", "2026-07-28")])
def test_official_library_gets_a_completion(hub, library, version):
    command = [shutil.which("node"), SUPPORT / "sdk_client.mjs", library, hub.build_dir / "nfltrctl", JOB]
    seen = json.loads(output_of(command, env=hub.environment))

    (completion,) = seen["waited"]["structuredContent"]["completions"]
    assert seen["version"] == version
    assert completion["agent_id"] == seen["spawned"]["structuredContent"]["agent_id"]
    assert unframe(completion["text"]) == "42\n"
    assert seen["refused"]["isError"]
    assert {"spawn_agent", "wait_for_agents", "get_result"} <= {tool["name"] for tool in seen["tools"]}
    for keyword in "$ref", "anyOf", "oneOf", "allOf":
        assert keyword not in json.dumps(seen["tools"])
