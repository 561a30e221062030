"""Hosts that deny namespaces or run out of memory, imitated inside a user namespace of the launcher's."""

import shlex
import shutil
from pathlib import Path

import pytest

from support.fleet import wait_until

COVER_PROC = "mount --bind /dev/null /proc/uptime"
# AppArmor itself is not here. The covered /proc causes the denial, and the launcher sees the sysctl.
UBUNTU = """
    boot=$(cat /proc/sys/kernel/random/boot_id); mount -t tmpfs tmpfs /proc/sys/kernel; cd /proc/sys/kernel
    mkdir random; echo $boot >random/boot_id; echo 1 >apparmor_restrict_unprivileged_userns; cd /
"""


def add_node_on(fleet, preparation, **settings):
    """Its launcher runs as an ordinary user, after a script that may mount."""
    node = fleet.start_node("node", **settings)
    script = f'{preparation}\nexec setpriv --inh-caps=-all --ambient-caps=-all "$@"'
    unshare = "unshare --map-user=1000 --map-group=1000 --mount --keep-caps sh -ec"
    node["launcher"].command[:0] = [*shlex.split(unshare), script, "sh"]
    node["node"].kill(), node["launcher"].kill()
    for path in node["launcher"].state.glob("*"):
        shutil.rmtree(path)
    node["launcher"].start(), node["node"].start()
    return node, node.ctl("node", "join", fleet.hub.ctl("invite", "node").stdout, status=None)


@pytest.mark.parametrize(
    "denial, remedy",
    [
        ("echo 0 >/proc/sys/user/max_user_namespaces", "user.max_*_namespaces"),
        (COVER_PROC, "Docker"),
        (UBUNTU, "AppArmor profile"),
    ],
    ids=["sysctl", "docker", "ubuntu"],
)
def test_denied_namespaces_are_named_and_nothing_runs_without_a_sandbox(fleet, denial, remedy):
    (node, joined), gate = add_node_on(fleet, denial), fleet.gate()
    problem = wait_until(lambda: node.json("status")["node"]["sandbox_problem"])
    assert remedy in problem and "--sandbox=none" in problem
    assert remedy in joined.stderr

    gate.open()
    wait_until(fleet.hub.nodes)
    completion = fleet.hub.run(gate.script, "--timeout", "2s", status=3)
    assert remedy in completion["error"] and gate.runs() == 0


def test_the_remedy_of_last_resort_works_where_namespaces_are_denied(fleet):
    add_node_on(fleet, "echo 0 >/proc/sys/user/max_user_namespaces", Sandbox="none")
    assert fleet.hub.run("echo ran")["text"] == "ran\n"


def test_a_kill_for_lack_of_memory_is_named_and_the_others_go_on(fleet):
    """The kernel is played by the agent, which counts the kill in a stand-in for memory.events."""
    cgroups, own = fleet.shared / "cgroups", Path("/proc/self/cgroup").read_text().split("0::/")[1].strip()
    events = cgroups / own / "memory.events"
    events.parent.mkdir(parents=True)
    events.write_text("oom 3\noom_kill 3\noom_group_kill 0\n")
    add_node_on(fleet, f"mount --bind {cgroups} /sys/fs/cgroup")
    hub, gate = fleet.hub, fleet.gate()
    neighbour = hub.spawn(gate.script)
    hub.await_log(neighbour, "started")

    assert hub.run("kill -KILL $$", status=1)["reason"] == "harness_failed"
    for n, victim in enumerate(["kill -KILL $$", "sh -c 'kill -KILL $$' || exit"], 4):
        completion = hub.run(f"echo half; echo oom_kill {n} >{events}; {victim}", status=1)
        assert (completion["reason"], completion["partial_answer"]) == ("out_of_memory", "half\n")
        assert "MemoryMax=" in completion["error"]

    gate.open()
    assert hub.wait(neighbour)[0]["text"] == "done\n"
