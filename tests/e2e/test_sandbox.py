"""What an agent can and cannot do, as seen from inside."""

import os
from pathlib import Path

import pytest

from support.fleet import wait_until


def status_of(hub):
    lines = hub.run("cat /proc/self/status")["text"].splitlines()
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines)}


def visible(hub, paths):
    return hub.run("".join(f"test ! -e '{path}' || echo '{path}'\n" for path in paths))["text"].splitlines()


def open_directory(fleet, name):
    """File permissions let anyone write here, so only the sandbox can refuse."""
    directory = fleet.directory / name
    directory.mkdir()
    directory.chmod(0o777)
    (directory / "file").write_text(f"{name}\n")
    return directory


def test_agent_has_no_privileges(hub):
    status = status_of(hub)
    assert "0" not in status["Uid"] + status["Gid"] + status["Groups"]
    assert (status["Seccomp"], status["NoNewPrivs"]) == (["2"], ["1"])
    for capabilities in "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb":
        assert int(status[capabilities][0], 16) == 0, capabilities


def test_agent_has_its_own_namespaces_and_sees_only_its_processes(hub):
    for kind in "pid", "mnt", "ipc":
        inside = hub.run(f"readlink /proc/self/ns/{kind}")["text"].strip()
        assert inside.startswith(kind) and inside != os.readlink(f"/proc/self/ns/{kind}")
    assert hub.run("exec cat /proc/[0-9]*/comm")["text"].split() == ["nfltr-agent", "cat"]


def test_turns_in_quick_succession_share_nothing_and_the_launcher_keeps_no_child(hub, node):
    """The launcher builds sandboxes for these ahead of time."""
    script = "mkdir /tmp/mark ~/mark 2>&1; ls /proc/self/fd; exec cat /proc/[0-9]*/comm"
    spawns = [hub.popen("spawn", "--wait", script) for _ in range(12)]
    for spawn in spawns:
        assert spawn.communicate()[0].split() == ["0", "1", "2", "3", "nfltr-agent", "cat"]

    launcher = node["launcher"].process.pid
    wait_until(lambda: Path(f"/proc/{launcher}/task/{launcher}/children").read_text() == "")


def test_a_sandbox_that_was_built_ahead_becomes_its_agents_own(hub, node):
    spare = node.directory / "state/launcher/spare/workspace"
    launcher = node["launcher"].process.pid

    def burst():
        spawns = [hub.popen("spawn", "--wait", "echo $NFLTR_AGENT_ID | tee ~/id; ls") for _ in range(8)]
        return [spawn.communicate()[0].split() for spawn in spawns]

    # A series leaves its last spare's directory, which the next one uses.
    def mark_spare():
        burst()
        wait_until(lambda: Path(f"/proc/{launcher}/task/{launcher}/children").read_text() == "")
        return spare.exists()

    wait_until(mark_spare)
    (spare / "mark").touch()
    ((agent, _),) = wait_until(lambda: [words for words in burst() if "mark" in words])

    assert hub.ctl("send", "--wait", agent, "cat ~/id; ls").stdout.split() == [agent, "mark"]
    assert "Failed" not in node["launcher"].log()


def test_agent_inherits_no_descriptor_and_cannot_read_the_workers(hub):
    assert hub.run("ls /proc/self/fd")["text"].split() == ["0", "1", "2", "3"]
    assert hub.run("readlink /proc/1/fd/5 || echo refused")["text"] == "refused\n"


def test_keys_sockets_and_home_directories_are_not_there(fleet, hub, node):
    private = [path for machine in fleet.machines for path in machine.directory.glob("*/*")]
    assert {node["node"].socket_path, node["launcher"].socket_path, node["node"].state} <= set(private)

    assert visible(hub, [*private, "/root", "/run/dbus", "/run/user", "/usr"]) == ["/usr"]
    assert hub.run("ls -A /home")["text"] == "agent\n"


def test_nodes_own_directories_stay_hidden_in_an_added_path(fleet):
    node = fleet.add_node(ReadOnlyPaths=fleet.directory)
    private = list(node.directory.glob("*/*"))
    assert visible(fleet.hub, [*private, node["node"].log_path]) == [str(node["node"].log_path)]


def test_agents_do_not_see_each_others_files(fleet, hub):
    gate, places = fleet.gate(), "/workspace /home/agent /tmp /var/tmp /run /dev/shm"
    find = f"find {places} -name mine"
    first = hub.spawn(f"for place in {places}; do touch $place/mine; done; {gate.script}; {find}")
    hub.await_log(first, "started")

    assert hub.run(find)["text"] == ""
    gate.open()
    assert hub.wait(first)[0]["text"].split() == ["done", *(f"{place}/mine" for place in places.split())]


def test_system_is_mounted_read_only(hub):
    mounts = [line.split() for line in hub.run("cat /proc/mounts")["text"].splitlines()]
    options = {mount[1]: mount[3].split(",") for mount in mounts}
    assert [options[path][0] for path in ("/", "/usr", "/etc", "/sys")] == ["ro"] * 4


def test_development_tools_work(hub):
    job = """set -e
        echo 'int puts(const char *); int main(void) { puts("gcc"); }' >a.c && gcc a.c && ./a.out
        git init -q && git add a.c && git -c user.name=a -c user.email=a@example.org commit -qm git
        git log --format=%s
        python3 -c 'import multiprocessing, pty; multiprocessing.Lock(); pty.openpty(); print("python")'
        node -e 'console.log(require("child_process").execSync("printf node").toString())'
    """
    assert hub.run(job)["text"].split() == ["gcc", "git", "python", "node"]


def test_operator_adds_paths_to_read_or_write(fleet):
    readable, writable, unlisted = (open_directory(fleet, name) for name in ("read", "write", "unlisted"))
    fleet.add_node(ReadOnlyPaths=readable, ReadWritePaths=writable)

    completion = fleet.hub.run(f"cat {readable}/file >{writable}/copy; touch {readable}/new", status=1)
    assert (writable / "copy").read_text() == "read\n"
    assert "Read-only file system" in completion["error"]
    assert visible(fleet.hub, [unlisted]) == []


@pytest.mark.parametrize("is_sandboxed", [True, False])
def test_only_sandbox_none_shows_the_host_and_the_node_says_so(fleet, is_sandboxed):
    directory = open_directory(fleet, "host")
    fleet.add_node(**({} if is_sandboxed else {"Sandbox": "none"}))

    assert fleet.hub.nodes()["node"]["sandboxed"] == is_sandboxed
    assert visible(fleet.hub, [directory]) == ([] if is_sandboxed else [str(directory)])
    status = status_of(fleet.hub)
    assert "0" not in status["Uid"] and status["Seccomp"] == ["2"]
