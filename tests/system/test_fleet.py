"""docs/fleet.md on real hosts."""

import re

from support.fleet import wait_until
from support.installed import Account
from support.source import example_script, examples, manual

SCRIPT = example_script("fleet.md")
CLOUD_INIT = re.findall(r"  - (.*)", examples("fleet.md", "yaml")[0].partition("runcmd:")[2])

# The laptop's lid closes just as the script turns to the sixth host.
SSH_CONFIG = """
StrictHostKeyChecking accept-new
Match originalhost build6 exec "systemctl stop nfltr-hub.socket nfltr-hub.service"
"""


def connected(root):
    return {node["machine"] for node in root.json("nodes")["nodes"] if node["state"] == "connected"}


def test_the_script_joins_ten_hosts_though_the_owner_falls_asleep(network):
    names = [f"build{number}" for number in range(1, 11)]
    laptop, relay, *nodes = network.boot("laptop", "relay", *names)
    laptop.install("nfltr-cli", "nfltr-hub")
    relay.install("nfltr-cli", "nfltr-relay")
    key = laptop.run("ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519; cat /root/.ssh/*.pub").stdout
    laptop.write("/root/.ssh/config", SSH_CONFIG)
    laptop.write("/usr/local/bin/join-hosts", SCRIPT, mode=0o755)
    for node in nodes:
        node.install("nfltr-cli", "nfltr-node")
        node.write("/root/.ssh/authorized_keys", key)
        node.run("systemctl start ssh")
    owner = Account(laptop)
    owner.run("nfltrctl hub join -", stdin=relay.run("nfltrctl relay init --address relay").stdout)

    owner.run(["join-hosts", *names], timeout=180)
    assert all(Account(node).json("status")["node"]["joining"] for node in nodes[5:])
    nodes[-1].reboot()
    nodes[-1].wait_until("nfltrctl status | grep -q 'keeps trying.*laptop-hub'")

    owner.systemctl("start", "nfltr-hub")
    wait_until(lambda: connected(owner) == set(names), timeout=90, what="ten nodes")
    assert owner.run("nfltrctl spawn --wait --machine build10 'uname -n'").stdout == "build10\n"

    # cloud-init's lines, on a machine that has joined with another token.
    first = Account(nodes[0])
    process = first.systemctl("show", "--property=InvocationID", "nfltr-node")
    nodes[0].write("/run/nfltr-token", owner.run("nfltrctl invite --uses 2").stdout, mode=0o600)
    for line in CLOUD_INIT:
        first.run(line)
    assert first.systemctl("show", "--property=InvocationID", "nfltr-node") == process
    assert [each["used"] for each in owner.json("invitations")["invitations"]] == [0, 10]
    assert "nfltr1_" not in nodes[-1].journal("--output=export")


def test_a_fleet_from_setup_moves_to_a_real_relay_while_an_agent_runs(network):
    laptop, relay = hosts = network.boot("laptop", "relay")
    for host in hosts:
        host.install()
    laptop.add_user("alice")
    alice = Account(laptop, "alice").set_up()
    agent = alice.start()
    assert "Other machines cannot reach" in alice.run("nfltrctl invite early").stderr

    alice.run("nfltrctl hub move -", stdin=relay.run("nfltrctl relay init --address relay").stdout)
    for line in re.findall(r"laptop\$ ((?:systemctl|rm) .*)", manual("fleet.md")):
        alice.run(line)
    alice.release(agent)
    assert alice.completion(agent)["text"] == "run\n"
    assert alice.json("status")["node"]["relay"] == "relay:7443"
    assert "Other machines cannot reach" not in alice.run("nfltrctl invite late").stderr

    assert alice.json("doctor")["ok"] and alice.json("backup", "file") == {"daemons": ["hub"]}
    alice.set_up()
    assert not laptop.succeeds("pgrep -x nfltr-relay")
