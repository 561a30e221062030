"""A full disk is a typed error that acknowledges and loses nothing. Freeing space is the whole cure."""

import os
import subprocess

import pytest

from support.disks import SmallDisk
from support.fleet import wait_until

REFUSED = 3
LARGE_PROMPT = "#" * (2 << 20) + "\necho large"


@pytest.fixture
def small_disk(bare_fleet):
    """Gives the machine of that name a small disk for its state. Call it before any daemon starts."""
    disks, make_machine = [], bare_fleet.machine

    def give(owner, mebibytes=16):
        path = bare_fleet.directory / "disk"
        path.mkdir()
        disks.append(SmallDisk(path, mebibytes))

        def machine(name, *kind):
            made = make_machine(name, *kind)
            if name == owner:
                (made.directory / "state").rmdir()
                (made.directory / "state").symlink_to(path)
            return made

        bare_fleet.machine = machine
        bare_fleet.start_relay()
        bare_fleet.hub = bare_fleet.add_owner()
        return bare_fleet, bare_fleet.hub, disks[0]

    yield give
    disks[0].unmount()


def refusal(machine, *arguments, **options):
    return machine.json(*arguments, status=REFUSED, **options)["error"]


def agents(hub):
    return [each["agent_id"] for each in hub.json("list")["agents"]]


def test_a_full_hub_refuses_a_spawn_and_still_shows_delivers_and_stops(small_disk):
    fleet, hub, disk = small_disk("owner")
    fleet.add_node()
    finished, running = hub.spawn("echo kept"), hub.spawn(fleet.gate().script)
    hub.await_log(finished, "kept")
    hub.await_log(running, "started")

    with disk.full():
        error = refusal(hub, "spawn", "--request-id", "again", "-", stdin=LARGE_PROMPT)
        assert error["code"] == "storage_full" and "hub.db is full" in error["message"]
        assert int(hub.ctl("metrics").stdout.split("\nnfltr_hub_commit_failures_total ")[1].split()[0]) > 0
        assert sorted(agents(hub)) == sorted([finished, running])
        assert "kept" in hub.ctl("show", finished).stdout
        hub.ctl("status", status=None)
        assert hub.wait(finished)[0]["text"] == "kept\n"
        hub.ctl("stop", running)
        assert hub.wait(running)[0]["reason"] == "stopped"

    assert hub.run(LARGE_PROMPT, "--request-id", "again")["text"] == "large\n"
    assert len(agents(hub)) == 3 and hub["hub"].process.poll() is None
    assert hub["hub"].log().count("Spawned in the hub id") == 3


def test_a_result_that_a_full_hub_cannot_store_waits_at_its_node(small_disk):
    fleet, hub, disk = small_disk("owner")
    fleet.add_node()
    gate = fleet.gate()
    agent = hub.spawn(gate.script + "; seq 200000")
    hub.await_log(agent, "started")

    with disk.full():
        gate.open()
        wait_until(lambda: hub["hub"].log().count("No channel to the node") >= 2)
        assert agents(hub) == [agent]
        assert hub["hub"].log().count("is full") == 1

    assert hub.ctl("wait", agent, timeout=90).stdout.endswith("".join(f"{n + 1}\n" for n in range(200000)))
    assert (gate.runs(), hub.wait()) == (1, [])


def test_a_hub_that_has_filled_its_own_disk_still_delivers(small_disk):
    fleet, hub, disk = small_disk("owner", 4)
    fleet.add_node()
    accepted = []
    while "error" not in (answer := hub.json("spawn", "-", stdin="#" * 100000 + "\necho ok", status=None)):
        accepted.append(answer["agent_id"])
    assert answer["error"]["code"] == "storage_full" and len(accepted) > 3

    delivered = hub.wait("--all")
    assert sorted((each["agent_id"], each["text"]) for each in delivered) == sorted(
        (a, "ok\n") for a in accepted
    )


@pytest.mark.parametrize("lack", ["blocks", "inodes"])
@pytest.mark.parametrize("name", ["relay", "owner", "node"])
def test_a_daemon_starts_on_a_full_disk(small_disk, name, lack):
    fleet, hub, disk = small_disk(name)
    node = fleet.add_node()
    agent = hub.run("echo kept")["agent_id"]
    daemon = {"relay": fleet.relay["relay"], "owner": hub["hub"], "node": node["node"]}[name]

    daemon.stop()
    with disk.full(lack):
        daemon.start()
        assert (
            daemon.machine.busctl(daemon.name, "tree", f"xyz.nfltr.{daemon.name.title()}1").returncode == 0
        )
        assert "kept" in hub.ctl("show", agent).stdout
        assert daemon.process.poll() is None
    assert hub.run("echo again")["text"] == "again\n"


def test_a_full_relay_routes_and_refuses_invitations(small_disk):
    fleet, hub, disk = small_disk("relay")
    fleet.add_node()
    fleet.relay["relay"].stop()

    with disk.full():
        fleet.relay["relay"].start()
        assert hub.run("echo routed")["text"] == "routed\n"
        assert refusal(hub, "invite", "second")["code"] == "storage_full"
    fleet.add_node("second")


@pytest.mark.parametrize("lack", ["blocks", "inodes"])
def test_a_full_node_refuses_spawns_and_keeps_its_running_turn(small_disk, lack):
    fleet, hub, disk = small_disk("node")
    fleet.add_node()
    gate, refused = fleet.gate(), fleet.gate("refused")
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")

    with disk.full(lack):
        assert hub.run(refused.script, status=REFUSED)["reason"] == "storage_full"
        gate.open()
        assert hub.wait(agent)[0]["text"] == "done\n"
    assert (gate.runs(), refused.runs(), hub.run("echo again")["text"]) == (1, 0, "again\n")


@pytest.mark.parametrize("lack", ["blocks", "inodes"])
def test_a_full_disk_spends_no_token_and_spoils_no_credential(small_disk, lack):
    fleet, hub, disk = small_disk("node")
    node, token = fleet.start_node("node"), hub.ctl("invite", "node").stdout
    node.ctl("node", "login", stdin="sk-ant-api03-first")
    before = sorted(os.listdir(node["node"].state))

    with disk.full(lack):
        assert refusal(node, "node", "join", "-", stdin=token)["code"] == "storage_full"
        assert refusal(node, "node", "login", stdin="sk-ant-api03-second")["code"] == "storage_full"
    assert sorted(os.listdir(node["node"].state)) == before
    assert (node["node"].state / "credential").read_text() == "sk-ant-api03-first"
    node.ctl("node", "join", "-", stdin=token)
    assert hub.run("echo joined")["text"] == "joined\n"


def test_a_repository_larger_than_the_nodes_disk_is_a_typed_refusal(small_disk, tmp_path):
    fleet, hub, disk = small_disk("node", 4)
    fleet.add_node()
    (tmp_path / "large").write_bytes(os.urandom(5 << 20))
    git = "git -c user.name=test -c user.email=test@example.org"
    subprocess.run(
        f"git init -q && git add . && {git} commit -qm large", shell=True, cwd=tmp_path, check=True
    )

    assert hub.run("true", "--repo", tmp_path, status=REFUSED)["reason"] == "storage_full"
    assert hub.run("echo again")["text"] == "again\n"


def test_workspaces_that_fill_the_disk_go_oldest_first(small_disk):
    fleet, hub, disk = small_disk("node", 32)
    node = fleet.add_node(DiskMax="1G", KeepFree="12M")
    homes = node["launcher"].state / "agents"
    spawned = [hub.run("head -c 5000000 /dev/zero >big")["agent_id"] for _ in range(8)]

    wait_until(lambda: set(spawned[-4:]) <= set(os.listdir(homes)) <= set(spawned[-5:]))
    for agent in spawned[0], spawned[-1]:
        hub.ctl("send", agent, "wc -c <big")
    outcomes = {each["agent_id"]: each["reason"] or each["text"] for each in hub.wait("--all")}
    assert outcomes == {spawned[0]: "session_lost", spawned[-1]: "5000000\n"}


@pytest.mark.parametrize("said", [0, 4040])
def test_a_turn_whose_spool_has_no_room_ends_with_that_reason(small_disk, said):
    """With 4040 bytes said, the spool's last block has no room for an outcome either."""
    fleet, hub, disk = small_disk("node")
    fleet.add_node()
    gate = fleet.gate()
    agent = hub.spawn(f"printf %{said}s >&2; {gate.script}; seq 1000000")
    hub.await_log(agent, "started")

    with disk.full():
        gate.open()
        (completion,) = hub.wait(agent)
        assert (completion["state"], completion["reason"]) == ("failed", "out_of_space")
    assert (gate.runs(), hub.run("echo again")["text"]) == (1, "again\n")
