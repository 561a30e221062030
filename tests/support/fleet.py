"""Real daemons on loopback. Each machine has a directory, and the test is their service manager."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

TIMEOUT = 30
SHELL_NODE = {"Harness": "shell", "AllowAllTools": "yes", "MaxAgents": 4}
SHELL_OPTIONS = ["--harness", "shell", "--allow-all-tools"]
SANITIZER_REPORT = re.compile(r"(Address|Leak|UndefinedBehavior)Sanitizer|runtime error:")

# It runs the prompt as a script, so each test says how Claude Code misbehaves.
FAKE_CLAUDE = """#!/usr/bin/python3
import json, os
os.execl("/bin/sh", "sh", "-c", json.loads(input())["message"]["content"])
"""

# Puts the sockets where sd_listen_fds() looks for them, which Popen cannot do.
ACTIVATE = """
import fcntl, os, sys
fds = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 100) for fd in sys.argv[1].split(",")]
os.closerange(3, 100)
for position, fd in enumerate(fds):
    os.dup2(fd, 3 + position)
os.environ.update(LISTEN_FDS=str(len(fds)), LISTEN_PID=str(os.getpid()))
os.execvp(sys.argv[2], sys.argv[2:])
"""


def wait_until(condition, timeout=TIMEOUT, what="a condition"):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited {timeout} s for {what}"
        time.sleep(0.02)
    return value


class Daemon:
    """One daemon. Its sockets stay open while it is down, as a socket unit's do."""

    def __init__(self, machine, name, *network_sockets):
        self.machine, self.name, self.process = machine, name, None
        self.state = machine.directory / "state" / name
        self.log_path = machine.directory / f"{name}.log"
        self.socket_path = machine.directory / "run" / f"{name}.sock"
        control = socket.socket(
            socket.AF_UNIX, socket.SOCK_SEQPACKET if name == "launcher" else socket.SOCK_STREAM
        )
        control.bind(str(self.socket_path))
        control.listen(128)
        self.sockets = [control, *network_sockets]
        self.command = [machine.build_dir / f"nfltr-{name}", "--dir", machine.directory]

    def start(self):
        fds = [each.fileno() for each in self.sockets]
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-ISc", ACTIVATE, ",".join(map(str, fds)), *self.command],
                pass_fds=fds,
                env=self.machine.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns its exit status."""
        # In the other order, SIGCONT can undo the stop that LeakSanitizer needs at exit, and it hangs.
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(how)
        return self.process.wait(TIMEOUT)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        self.stop()
        return self.start()

    def log(self):
        return self.log_path.read_text(errors="replace")


def reload(daemon):
    """What ExecReload= runs. Says whether the daemon took its files."""
    command = [daemon.command[0], "--reload", str(daemon.process.pid)]
    return subprocess.run(command, timeout=TIMEOUT).returncode == 0


def daemon_of(fleet, node, name):
    return {"relay": fleet.relay, "hub": fleet.hub, "node": node, "launcher": node}[name][name]


class Machine:
    def __init__(self, build_dir, directory):
        self.build_dir, self.directory, self.daemons = build_dir, directory, {}
        for path in directory, directory / "config", directory / "run", directory / "state":
            path.mkdir()
            path.chmod(0o755)
        self.environment = {"PATH": "/usr/bin:/bin", "HOME": str(directory), "NFLTR_DIR": str(directory)}
        self.environment.update(
            {key: value for key, value in os.environ.items() if key.endswith("SAN_OPTIONS")}
        )

    def __getitem__(self, name):
        return self.daemons[name]

    def configure(self, daemon, **settings):
        """Writes DAEMON.conf. A list repeats its key."""
        lines = [
            f"{key}={item}\n"
            for key, value in settings.items()
            for item in (value if isinstance(value, list) else [value])
        ]
        (self.directory / "config" / f"{daemon}.conf").write_text("".join(lines))

    def start(self, name, *network_sockets):
        self.daemons[name] = Daemon(self, name, *network_sockets)
        return self.daemons[name].start()

    def popen(self, *arguments, env=None, **options):
        pipes = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
        }
        command = [self.build_dir / "nfltrctl", *arguments]
        return subprocess.Popen(command, env={**self.environment, **(env or {})}, **{**pipes, **options})

    def ctl(self, *arguments, stdin="", status=0, timeout=TIMEOUT, **options):
        """Runs nfltrctl and checks its exit status, unless that is None. Bytes in give bytes out."""
        with self.popen(*arguments, text=isinstance(stdin, str), **options) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            finally:
                process.kill()
        assert not SANITIZER_REPORT.search(str(stderr)), stderr
        assert status in (
            None,
            process.returncode,
        ), f"exit status {process.returncode}: {stdout!r} {stderr!r}"
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self.ctl("--json", *arguments, **options).stdout)

    def busctl(self, daemon, *arguments):
        """Runs busctl against a control socket."""
        command = ["busctl", f"--address=unix:path={self[daemon].socket_path}", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


class Hub(Machine):
    def spawn(self, prompt, *options):
        return self.json("spawn", *options, "-", stdin=prompt)["agent_id"]

    def run(self, prompt, *options, status=0):
        """Returns the completion."""
        return self.json("spawn", "--wait", *options, "-", stdin=prompt, status=status)

    def wait(self, *arguments):
        """Returns the completions."""
        return self.json("wait", *arguments, status=None)["completions"]

    def call(self, method, *arguments, hub_id="cli"):
        """Runs busctl."""
        target = "xyz.nfltr.Hub1", f"/xyz/nfltr/Hub1/hub/{hub_id}", "xyz.nfltr.Hub1.Hub"
        return self.busctl("hub", "--json=short", "call", *target, method, *arguments)

    def tool(self, method, hub_id="cli", **arguments):
        """Returns the result of a hub tool, by D-Bus."""
        done = self.call(method, "s", json.dumps(arguments), hub_id=hub_id)
        assert done.returncode == 0, done.stderr
        return json.loads(json.loads(done.stdout)["data"][0])

    def nodes(self):
        return {node["machine"]: node for node in self.json("nodes")["nodes"]}

    def await_node(self, name, state="connected"):
        def has_state():
            node = self.nodes().get(name)
            return node and node["state"] == state and (state != "connected" or node["max_agents"] > 0)

        wait_until(has_state)

    def await_log(self, agent, text):
        wait_until(lambda: text in self.ctl("logs", agent).stdout)


class Fleet:
    """A relay and its owner's hub. Agents of every node can write to `shared`, at the same path."""

    def __init__(self, build_dir):
        self.build_dir, self.machines = build_dir, []
        # Short, for the sockets, and open, because agents may run as another user.
        self.directory = Path(tempfile.mkdtemp(prefix="nfltr-test-"))
        self.directory.chmod(0o755)
        self.shared = self.directory / "shared"
        self.shared.mkdir()
        self.shared.chmod(0o777)

    def machine(self, name, kind=Machine):
        self.machines.append(kind(self.build_dir, self.directory / name))
        return self.machines[-1]

    def start_relay(self, name="relay", listener=None, **settings):
        listener = listener or socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self.port = listener.getsockname()[1]
        self.relay = self.machine(name)
        self.relay.configure("relay", **{"Address": f"127.0.0.1:{self.port}", **settings})
        self.relay.start("relay", listener)

    def start_hub(self, name, **settings):
        hub = self.machine(name, Hub)
        hub.configure("hub", **settings)
        hub.start("hub")
        return hub

    def add_owner(self, name="owner", account="default", **settings):
        hub = self.start_hub(name, **settings)
        hub.ctl("hub", "join", "--name", name, self.relay.ctl("relay", "init", "--account", account).stdout)
        return hub

    def add_hub(self, name, **settings):
        hub = self.start_hub(name, **settings)
        hub.ctl("hub", "join", self.hub.ctl("invite", "--role", "hub", name).stdout)
        return hub

    def start_node(self, name, **settings):
        """It has not joined yet."""
        node = self.machine(name)
        node.configure("node", **{**SHELL_NODE, "ReadWritePaths": self.shared, **settings})
        node.start("launcher")
        node.start("node")
        return node

    def add_node(self, name="node", owner=None, **settings):
        owner = owner or self.hub
        node = self.start_node(name, **settings)
        node.ctl("node", "join", "-", stdin=owner.ctl("invite", name).stdout)
        owner.await_node(name)
        return node

    def fake_claude(self):
        """Returns the settings of a node that runs FAKE_CLAUDE."""
        path = self.shared / "claude"
        path.write_text(FAKE_CLAUDE)
        path.chmod(0o755)
        return {"ClaudePath": path, "AgentEnvironment": "ANTHROPIC_API_KEY=x"}

    def gate(self, name="gate"):
        return Gate(self.shared / name)

    def close(self):
        """Ends every daemon and agent, and fails if a sanitizer spoke or a daemon did not end cleanly."""
        daemons = [daemon for machine in reversed(self.machines) for daemon in machine.daemons.values()]
        unclean = [each.name for each in daemons if each.process.poll() is None and each.stop() != 0]
        for daemon in daemons:
            print(f"--- {daemon.log_path}\n{daemon.log()[-20000:]}")
            for each in daemon.sockets:
                each.close()
        reported = [daemon.name for daemon in daemons if SANITIZER_REPORT.search(daemon.log())]
        kill_workers(self.directory)
        subprocess.run(["chmod", "-R", "u+rwX", self.directory])
        shutil.rmtree(self.directory, ignore_errors=True)
        assert not unclean and not reported


class Gate:
    """A shell job that records each start, then waits until the test lets it finish."""

    def __init__(self, path):
        self.path = path
        self.script = (
            f"echo run >>{path}.runs; echo started >&2; until [ -e {path} ]; do sleep 0.02; done; echo done"
        )

    def runs(self):
        runs = self.path.with_suffix(".runs")
        return len(runs.read_text().splitlines()) if runs.exists() else 0

    def open(self):
        self.path.touch()


@contextmanager
def up(machine, *options, stderr=None):
    with machine.popen("up", *options, stderr=stderr) as process:
        try:
            assert process.stdout.readline().startswith("ready")
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0


def daemons_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return {Path(f"/proc/{pid}/comm").read_text().strip(): int(pid) for pid in children}


def worker_pids(directory):
    """The workers whose spools lie under this directory."""
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(process / "fd" / "5").startswith(f"{directory}/") and (
                (process / "cmdline").read_bytes() == b"nfltr-agent\0"
            ):
                pids.append(int(process.name))
        except OSError:
            continue
    return pids


def kill_workers(directory):
    for pid in worker_pids(directory):
        try:
            os.kill(pid, signal.SIGKILL)
        except ProcessLookupError:
            continue
