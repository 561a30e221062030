"""-H HOST through a real sshd, units behind a proxy, and hosts without IPv4."""

import json
import re

import pytest

from support.installed import Account
from support.source import manual


@pytest.fixture
def carol(host):
    """Has no daemons of her own, and a key for root, alice and bob."""
    host.add_user("carol")
    host.run("ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id_ed25519", user="carol")
    host.run("printf 'StrictHostKeyChecking accept-new\\nBatchMode yes\\n' >~/.ssh/config", user="carol")
    key = host.run("cat /home/carol/.ssh/id_ed25519.pub").stdout
    for user in None, "alice", "bob":
        host.run("mkdir -pm700 ~/.ssh && cat >~/.ssh/authorized_keys", user=user, stdin=key)
        # What a login prints must not be taken for D-Bus.
        host.run("sed -i '1i [ -z \"$SSH_CLIENT\" ] || echo Welcome' ~/.bashrc", user=user)
    host.run("ssh-keygen -A && systemctl start ssh")
    return Account(host, "carol")


def test_verbs_work_over_ssh_with_the_local_repository(host, operator, carol):
    target = f"{operator.user or 'root'}@localhost"
    ctl = f"nfltrctl -H {target}"
    assert carol.json("-H", target, "status")["hub"]["scope"] == operator.manager[2:]
    assert "nfltr_node_up 1\n" in carol.run(f"{ctl}:22 metrics").stdout

    operator.run("nfltrctl setup --harness shell --allow-all-tools --allow-repo 'local/*'")
    carol.run(
        "chmod 700 ~ && git init -q work && cd work && echo mine >file && git add file && "
        "git -c user.name=Carol -c user.email=carol@example.org commit -qm First"
    )
    spawn = f"cd work && {ctl} --json spawn --wait --mutates-workspace --repo . -"
    done = json.loads(carol.run(spawn, stdin="cat file; echo theirs >file").stdout)
    assert done["text"].strip() == "mine"
    carol.run(f"cd work && {ctl} fetch {done['agent_id']}")
    assert carol.run(f"git -C work show {done['sha']}:file").stdout == "theirs\n"

    # What could not be printed here is not consumed there.
    agent = carol.json("-H", target, "spawn", "echo once")["agent_id"]
    assert carol.run(f"{ctl} wait {agent} >/dev/full", status=None).returncode != 0
    assert [each["text"].strip() for each in carol.json("-H", target, "wait", agent)["completions"]] == [
        "once"
    ]
    assert operator.json("status")["hub"]["hub_ids"][0]["undelivered"] == 0

    # A reader rides out a restart of the hub.
    agent = operator.start()
    with host.started(f"{ctl} wait {agent}", user="carol") as reader:
        host.wait_until("pgrep -f '^nfltrctl bridge hub'")
        operator.systemctl("restart", "nfltr-hub")
        operator.release(agent)
        assert reader.wait(60) == 0

    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    requests = [("initialize", hello), ("tools/call", {"name": "list_nodes", "arguments": {}})]
    with host.started(f"{ctl} mcp", user="carol", stdin=-1, stdout=-1, text=True) as server:
        for number, (method, params) in enumerate(requests):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            reply = server.stdout.readline()
        assert "connected" in reply and not json.loads(reply)["result"].get("isError")

    carol.run(f"{ctl} node login", stdin="sk-ant-api03-made-up")
    assert "made-up" not in host.journal()


def test_ssh_grants_only_what_the_user_has_there(host, root, carol):
    assert carol.json("-H", "bob@localhost", "status")["relay"]["running"]
    refusal = carol.json("-H", "bob@localhost", "spawn", "true", status=None)["error"]
    assert refusal["code"].lower() == "permission_denied"
    assert (
        "On bob@localhost: No hub is set up"
        in carol.run("nfltrctl -H bob@localhost --user list", status=5).stderr
    )
    assert "Cannot reach localhost:1." in carol.run("nfltrctl -H localhost:1 status", status=5).stderr


def test_units_follow_the_proxy_of_the_shell_that_set_them_up(host):
    root = Account(host)
    sudo = re.search(r"^(sudo .*)nfltrctl node join", manual("network.md"), re.M)[1]
    host.add_user("carol", sudo=True)
    host.run(
        f"{sudo} nfltrctl setup --harness shell --allow-all-tools --allow-repo '*'",
        user="carol",
        env={"HTTPS_PROXY": "me:hush@127.0.0.1:1"},
    )
    assert root.answer("echo $https_proxy").strip() == "http://me:hush@127.0.0.1:1"
    failure = root.json("spawn", "--wait", "--repo", "https://git.test/a/b", "true", status=None)
    assert "127.0.0.1 port 1" in json.dumps(failure)

    assert not host.succeeds("cat /etc/nfltr/network.conf", user="bob")
    assert "hush" not in root.systemctl("show", "nfltr-*") + host.journal() + json.dumps(failure)


def test_fleet_forms_on_hosts_that_have_only_ipv6(network):
    hosts = desk, far = network.boot("desk", "far")
    for number, each in enumerate(hosts, 1):
        each.install()
        link = each.run("ip -4 -o address show scope global").stdout.split()[1]
        each.run(f"ip -4 address flush dev {link} && ip address add fd00::{number}/64 dev {link} nodad")
    owner, node = Account(desk), Account(far)

    token = owner.run("nfltrctl relay init --address fd00::1").stdout
    owner.run("nfltrctl hub join -", stdin=token)
    invitation = owner.run("nfltrctl invite far").stdout
    node.run("nfltrctl node join - --harness shell --allow-all-tools", stdin=invitation)
    assert owner.answer("hostname").strip() == "far"
    assert node.json("status")["node"]["relay"] == "[fd00::1]:7443"

    # The proxy's settings are the hub's too, and `setup` needs no other IPv4 address than loopback.
    owner.run("HTTPS_PROXY=[::1]:1 NO_PROXY=fd00::/8 nfltrctl setup --harness shell --allow-all-tools")
    owner.systemctl("restart", "nfltr-hub")
    assert owner.run("nfltrctl spawn --wait --machine far hostname").stdout.strip() == "far"
