"""The daemons' records in a real journal."""

import json
import re

from support.fleet import wait_until
from support.installed import CLI_HUB_PATH, HUB, Account
from support.source import SOURCE

EVENTS = {
    name: (message_id, subject)
    for name, message_id, subject in re.findall(
        r'X\((\w+), "(\w+)", \w+, "(.*?)"', (SOURCE / "daemons/base/log-events.h").read_text()
    )
}
NAMES = {message_id: name for name, (message_id, _) in EVENTS.items()}


def records(host, *matches):
    return [json.loads(line) for line in host.journal("--output=json", *matches).splitlines()]


def audited(host, event, *fields):
    found = records(host, f"MESSAGE_ID={EVENTS[event][0]}")
    return {(each["SYSLOG_IDENTIFIER"], *(each.get(f"NFLTR_{field}") for field in fields)) for each in found}


def test_the_journal_tells_an_agents_story_and_who_asked_for_what(host, root):
    host.run("usermod --append --groups nfltr alice")
    alice, bob = Account(host, "alice"), Account(host, "bob")
    alices, bobs = (each.run("id -u").stdout.strip() for each in (alice, bob))
    agent = alice.json("spawn", "--wait", "-", stdin="echo canary; echo canary >&2")["agent_id"]
    alice.run("nfltrctl spawn --wait -", stdin="echo canary >&2; exit 1", status=1)
    alice.run(["busctl", "call", HUB, CLI_HUB_PATH, f"{HUB}.Hub", "Spawn", "ss", "canary", "{canary"], 1)
    bob.run("nfltrctl spawn canary", status=3)
    root.run("nfltrctl invite other && nfltrctl revoke other")

    started, ended = records(host, f"NFLTR_AGENT_ID={agent}", "SYSLOG_IDENTIFIER=nfltr-agent")
    assert started["MESSAGE"] == f"{agent}: Started the shell harness."
    assert ended["MESSAGE"].startswith(f"{agent}: Completed")

    story = [each for each in records(host, f"NFLTR_AGENT_ID={agent}") if "MESSAGE_ID" in each]
    assert [(each["SYSLOG_IDENTIFIER"], NAMES[each["MESSAGE_ID"]]) for each in story] == [
        ("nfltr-hub", "SPAWNED"),
        ("nfltr-hub", "PLACED"),
        ("nfltr-node", "LAUNCHED"),
        ("nfltr-node", "ENDED"),
        ("nfltr-hub", "ENDED"),
        ("nfltr-hub", "DELIVERED"),
    ]
    assert {each["NFLTR_HUB_ID"] for each in story} == {"cli"}
    assert {each["NFLTR_MACHINE"] for each in story[1:]} == {"host"}
    assert story[0]["NFLTR_UID"] == story[-1]["NFLTR_UID"] == alices

    owner = root.json("status")["hub"]["name"]
    assert story[2]["NFLTR_ASKED_BY"] == owner
    assert audited(host, "JOINED", "MACHINE") >= {(f"nfltr-{by}", "host") for by in ("relay", "hub", "node")}
    assert audited(host, "REVOKED", "MACHINE", "UID", "ASKED_BY") == {
        ("nfltr-hub", "other", "0", None),
        ("nfltr-relay", "other", None, owner),
    }
    assert audited(host, "DENIED", "UID") == {("nfltr-hub", bobs)}
    assert audited(host, "REFUSED", "UID", "HUB_ID", "REASON") == {
        ("nfltr-hub", alices, "cli", "INVALID_ARGUMENT")
    }

    for match in "--unit=nfltr*", "SYSLOG_IDENTIFIER=nfltr-agent":
        assert "canary" not in json.dumps(records(host, match))
    assert EVENTS["SPAWNED"][1] in host.journal("--catalog", f"NFLTR_AGENT_ID={agent}")
    assert len(NAMES) == len(EVENTS) > 10
    for message_id, subject in EVENTS.values():
        assert f"Subject: {subject}" in host.run(["journalctl", "--dump-catalog", message_id]).stdout


def test_a_stopped_journald_holds_up_no_spawn_and_loses_no_record(host, root):
    queue_length = int(host.run("cat /proc/sys/net/unix/max_dgram_qlen").stdout)
    n_batches = queue_length // 20 + 2
    batch = json.dumps({"prompts": ["true"] * 20, "constraints": {"machine": "absent"}})
    spawn = ["call", HUB, CLI_HUB_PATH, f"{HUB}.Hub", "SpawnAgents", "s", batch]
    journald = root.systemctl("show", "--value", "--property=MainPID", "systemd-journald")

    host.run(f"kill -STOP {journald}")
    try:
        for _ in range(n_batches):
            root.busctl(*spawn)
    finally:
        host.run(f"kill -CONT {journald}")

    wait_until(lambda: len(records(host, f"MESSAGE_ID={EVENTS['SPAWNED'][0]}")) == 20 * n_batches)
