"""Suspend, drain and memory limits, with the real logind, polkit and service managers."""

import json

from support.fleet import wait_until
from support.installed import scope_of

LOGIND = "org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager"


def inhibitors(host):
    (locks,) = json.loads(host.run(f"busctl --json=short call {LOGIND} ListInhibitors").stdout)["data"]
    return [(what, who, mode, pid) for what, who, _, mode, _, pid in locks]


def test_logind_lets_the_confined_node_delay_a_suspend(host, operator):
    pid = int(operator.systemctl("show", "--value", "--property=MainPID", "nfltr-node"))
    assert wait_until(lambda: inhibitors(host), what="the lock") == [("sleep", "nfltr node", "delay", pid)]

    operator.systemctl("stop", "nfltr-node")
    wait_until(lambda: not inhibitors(host), what="the lock to go")


def test_abort_ends_the_scopes_and_takes_authority(host, root):
    agent = root.start()
    assert host.run("nfltrctl node abort", user="alice", check=False).returncode == 3
    assert root.systemctl("is-active", scope_of(agent)) == "active"

    root.run("nfltrctl node abort")
    assert root.completion(agent)["reason"] == "node_lost"
    host.wait_until(f"! systemctl is-active {scope_of(agent)}")


def test_the_memory_limit_is_each_turns_own_and_a_kill_spares_its_worker(host, root):
    host.write(f"{root.config}/node.conf.d/memory.conf", "MemoryMax=64M\n")
    root.systemctl("restart", "nfltr-node")

    shown = root.systemctl("show", "--property=MemoryMax,OOMPolicy", scope_of(root.start()))
    assert sorted(shown.split()) == [f"MemoryMax={64 << 20}", "OOMPolicy=continue"]
