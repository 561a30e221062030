"""`nfltrctl node exec` runs a command as an agent would be run, and leaves nothing behind."""

import fcntl
import os
import signal
import socket
import tempfile

import pytest

from support.fleet import TIMEOUT, wait_until

EXEC = ["node", "exec", "--"]
SANDBOXES = pytest.mark.parametrize("sandbox", ["full", "none"])
KEY = "0123456789abcdef" * 2
# Fields of the launcher's Request, encoded.
RUN, REMOVE, AGENT = b"\x10\x04", b"\x10\x03", b"\x1a\x0da0123456789ab"
MIRROR, CACHE, SHARED = b"\x2a\x20" + KEY.encode(), b"\x32\x20" + KEY.encode(), b"\x38\x01"


def start(fleet, name, **settings):
    """A launcher is all that it takes."""
    node = fleet.machine(name)
    node.configure("node", ReadWritePaths=fleet.shared, **settings)
    node.start("launcher")
    return node


def ask(node, request, script=None):
    """Asks the launcher for what only the node otherwise does. Returns the script's output and any error."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as launcher:
        with tempfile.TemporaryFile() as output:
            ours.send(f"sh\0-c\0{script}\0".encode())
            launcher.settimeout(TIMEOUT)
            launcher.connect(str(node["launcher"].socket_path))
            fds = [theirs.fileno(), *[output.fileno()] * 3] if script else []
            socket.send_fds(launcher, [b"\x08\x01" + request], fds)
            reply = launcher.recv(16384)
            error = reply[3:] if reply[2:3] == b"\x12" else b""
            return (os.pread(output.fileno(), 16384, 0) + error).decode(errors="replace")


def leftovers(node):
    return list((node["launcher"].state / "commands").iterdir())


def is_unlocked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@SANDBOXES
def test_a_command_has_the_callers_streams_and_exit_status(bare_fleet, sandbox):
    node = start(bare_fleet, "node", Sandbox=sandbox)
    script = 'ls; tr a-z A-Z; printf "[%s]" "$@" >&2; touch file; exit 42'
    for _ in range(2):
        result = node.ctl(*EXEC, "sh", "-c", script, "sh", "", "a b", "--json", stdin="hello", status=42)
        assert (result.stdout, result.stderr) == ("HELLO", "[][a b][--json]")

    node.ctl(*EXEC, "true")
    assert "Cannot run no-such-program" in node.ctl(*EXEC, "no-such-program", status=127).stderr
    assert leftovers(node) == []


def test_a_command_gets_the_agents_sandbox_and_environment_but_no_credential(bare_fleet):
    node = start(bare_fleet, "node", AgentEnvironment=["LANG=C", "ANTHROPIC_API_KEY=made-up"])
    script = f"""
        echo $PWD $HOME $LANG ${{ANTHROPIC_API_KEY-none}} $PPID $(grep Seccomp: /proc/self/status)
        ls /proc/$$/fd
        test -e {node.directory} || test -w /usr || head -c1 /proc/1/maps || echo shut
    """
    assert (
        node.ctl(*EXEC, "sh", "-c", script).stdout
        == "/workspace /home/agent C none 1 Seccomp: 2\n0\n1\n2\nshut\n"
    )


@SANDBOXES
@pytest.mark.parametrize("ending", ["interrupt", "caller killed", "launcher killed"])
def test_however_it_ends_no_process_or_file_is_left(bare_fleet, sandbox, ending):
    node = start(bare_fleet, "node", Sandbox=sandbox)
    lock = bare_fleet.shared / "lock"
    # The lock is held for as long as any of its processes lives, the one in another session too.
    script = f"exec 9>{lock}; flock 9; setsid sleep 600 & echo started; exec sleep 600"

    with node.popen(*EXEC, "sh", "-c", script) as caller:
        assert caller.stdout.readline() == "started\n"
        assert len(leftovers(node)) == 1 and not is_unlocked(lock)
        if ending == "interrupt":
            caller.send_signal(signal.SIGINT)
            assert caller.wait(TIMEOUT) == 130
            assert leftovers(node) == [] and is_unlocked(lock)
        elif ending == "caller killed":
            caller.kill()
        else:
            node["launcher"].kill()
            assert caller.wait(TIMEOUT) == 5
            node["launcher"].start()
        wait_until(lambda: leftovers(node) == [] and is_unlocked(lock))


def test_a_sandbox_that_cannot_be_built_is_named_as_the_cause(bare_fleet):
    node = start(bare_fleet, "node", ReadOnlyPaths="/no/such/path")
    result = node.ctl(*EXEC, "true", status=None)
    assert result.returncode != 0 and "Cannot give agents /no/such/path" in result.stderr


def test_a_directory_is_refused_as_a_stream(bare_fleet):
    node = start(bare_fleet, "node")
    directory = os.open(bare_fleet.shared, os.O_RDONLY)
    with node.popen(*EXEC, "true", stdin=directory) as caller:
        assert "cannot be directories" in caller.communicate(timeout=TIMEOUT)[1]
    os.close(directory)


@SANDBOXES
def test_a_mirror_is_readable_and_never_reached_through_a_link(bare_fleet, sandbox):
    node = start(bare_fleet, "node", Sandbox=sandbox)
    mirror = node.directory / "state/node/mirrors" / KEY
    mirror.mkdir(parents=True)
    (mirror / "file").write_text("mirrored")
    mirror.chmod(0o777)
    mirror.parent.chmod(0o700)
    assert ask(node, RUN + MIRROR, "cat $NFLTR_MIRROR/file") == "mirrored"
    assert sandbox == "none" or "Read-only" in ask(node, RUN + MIRROR, "touch /mirror/new")

    for link in mirror, mirror.parent:
        moved = link.rename(bare_fleet.directory / link.name)
        link.symlink_to(moved)
        assert "Cannot open the mirror" in ask(node, RUN + MIRROR, "cat $NFLTR_MIRROR/file")
        link.unlink()
        moved.rename(link)


@SANDBOXES
def test_a_cache_is_shared_until_it_is_removed(bare_fleet, sandbox):
    node = start(bare_fleet, "node", Sandbox=sandbox)
    script = "printf x >>$NFLTR_CACHE/file; cat $NFLTR_CACHE/file"
    assert [ask(node, RUN + CACHE, script) for _ in range(2)] == ["x", "xx"]
    assert ask(node, RUN, "printf ${NFLTR_CACHE-none}") == "none"
    assert ask(node, REMOVE + CACHE) == ""
    assert ask(node, RUN + CACHE, script) == "x"


@SANDBOXES
def test_a_shared_checkout_must_be_writable_and_is_never_removed(bare_fleet, sandbox):
    assert "no checkout to share" in ask(start(bare_fleet, "bare", Sandbox=sandbox), RUN + SHARED, "true")

    node = start(bare_fleet, "node", Sandbox=sandbox, Workspace=bare_fleet.shared)
    assert ask(node, RUN + SHARED, "printf edited >file") == ""
    assert ask(node, REMOVE + AGENT + SHARED) == ""
    assert (bare_fleet.shared / "file").read_text() == "edited"

    bare_fleet.shared.chmod(0o555)
    assert "cannot write to the checkout" in ask(node, RUN + SHARED, "true")


def test_nfltrs_own_state_stays_hidden_in_a_shared_checkout(bare_fleet):
    bare_fleet.directory.chmod(0o777)
    node = start(bare_fleet, "node", Workspace=bare_fleet.directory)
    assert (
        ask(node, RUN + SHARED, "test -d node/state && ! test -e node/state/launcher && printf hidden")
        == "hidden"
    )
