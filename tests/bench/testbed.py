"""One throw-away host with an open ssh master and a fleet of each kind."""

import contextlib
import json
import re
from pathlib import Path

from bench import scale, timing
from support.hosts import Network
from support.installed import SHELL_NODE, Account

DAEMONS = ["hub", "relay", "node", "launcher"]
UP_DIRECTORY = "/home/bob/fleet"

# `option` is how its daemons are started.
FLEETS = {
    "system": {"option": "--system", "environment": {}, "bus": "/run/dbus/system_bus_socket"},
    "user": {
        "option": "--user",
        "environment": {"HOME": "/home/alice", "XDG_RUNTIME_DIR": "/run/user/1000"},
        "bus": "/run/user/1000/nfltr/hub.sock",
    },
    "up": {
        "option": "--dir",
        "environment": {"NFLTR_DIR": UP_DIRECTORY},
        "bus": f"{UP_DIRECTORY}/run/hub.sock",
    },
}

# The peer's shell is the one that the shell harness runs, and reads no start-up file.
OPEN_SSH_MASTER = """
    set -e
    useradd --create-home --shell=/bin/sh peer
    ssh-keygen -q -t ed25519 -N '' -f /root/key
    install -D /root/key.pub /home/peer/.ssh/authorized_keys
    systemctl start ssh
    ssh -fNM -S /run/bench-ssh -i /root/key -o StrictHostKeyChecking=accept-new peer@127.0.0.1 &>/dev/null
"""


def _is_fork(process):
    """The launcher's children look like it."""
    parent = re.search(r"^PPid:\s*(\d+)", (process / "status").read_text(), re.MULTILINE)[1]
    return Path(f"/proc/{parent}/cmdline").read_text() == (process / "cmdline").read_text()


class Testbed:
    def __init__(self, host, fleets):
        self.host, self.fleets = host, fleets
        host.install()
        host.add_user("alice")
        host.add_user("bob")
        host.run(OPEN_SSH_MASTER)
        for fleet in fleets:
            self._start(fleet)

    def _start(self, fleet):
        if fleet != "up":
            Account(self.host, "alice" if fleet == "user" else None).set_up()
            return
        # bob never logs in, so he has no service manager to make scopes.
        self.host.run(
            ["systemd-run", "--unit=up", "--uid=bob", "nfltrctl", "up", "--dir", UP_DIRECTORY, *SHELL_NODE]
        )
        self.host.wait_until("journalctl --output=cat --unit=up | grep ^ready")

    def python(self, *arguments):
        return self.host.run(["env", "PYTHONPATH=/srv", "python3", *arguments], timeout=600).stdout

    def time(self, module, row):
        fleets = json.dumps({name: FLEETS[name] for name in self.fleets})
        return json.loads(self.python("-m", module.__name__, row, fleets))

    def run_jobs(self, fleet, count, at_once=1):
        script = f"seq {count} | xargs -P {at_once} -I % {' '.join(timing.SPAWN)}"
        self.host.run(script, env=FLEETS[fleet]["environment"])

    def processes(self, program, *arguments):
        """Their directories in this machine's /proc. The command line starts with these words."""
        found = []
        for process in (Path(f"/proc/{pid}") for pid in self.host.pids()):
            with contextlib.suppress(OSError):
                path, *rest = (process / "cmdline").read_text().split("\0")
                if (Path(path).name, *rest[: len(arguments)]) == (program, *arguments) and not _is_fork(
                    process
                ):
                    found.append(process)
        return found

    def daemons(self, fleet):
        return {name: self.processes(f"nfltr-{name}", FLEETS[fleet]["option"])[0] for name in DAEMONS}


@contextlib.contextmanager
def testbed(fleets):
    with Network() as network:
        share = {f"/srv/bench/{Path(each.__file__).name}": each.__file__ for each in (scale, timing)}
        (host,) = network.boot("bench", share=share)
        yield Testbed(host, fleets)
