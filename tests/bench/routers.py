"""A relay and two versions of NATS, as route-load drives them."""

import contextlib
import json
import re
import socket
import ssl
import subprocess
import sys
import time

from bench import local
from support import wire
from support.fleet import wait_until
from support.footprint import KIB, memory
from support.tunnels import free_port

SECONDS, SETTLING = 1, 2
# Debian's testing has a newer NATS than its releases.
NEWER_SUITE, NEWER_HOME = "forky", local.BUILD / "nats"


class Server:
    """Either server, as route-load sees it."""

    def __init__(self, daemon, *arguments):
        self.daemon, self.command = daemon, [local.BUILD / "tests/bench/route-load", *map(str, arguments)]

    def start(self, *load, seconds=SECONDS):
        command = [*self.command, *map(str, (*load, seconds))]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def route(self, *load, seconds=SECONDS):
        with self.start(*load, seconds=seconds) as generator:
            generator.stdout.readline()
            before, handshakes = local.cpu_seconds(self.daemon.process), local.cpu_seconds(generator)
            got = json.loads(generator.stdout.readline())
            spent = local.cpu_seconds(self.daemon.process) - before
        return {
            **got,
            "per_second": got["messages"] / got["seconds"],
            "server_us": spent / got["messages"] * 1e6,
            "server": spent / got["seconds"],
            "generator": (got["cpu_seconds"] - handshakes) / got["seconds"],
        }

    def hold(self, mode, pairs):
        before = memory(self.daemon, "VmRSS")
        with self.start(mode, pairs, 256) as generator:
            got = json.loads(generator.stdout.readline())
            time.sleep(SETTLING if mode == "hold" else 0)
            return {**got, "kib": (memory(self.daemon, "VmRSS") - before) / KIB / (2 * pairs)}


def enrol(fleet, account, nodes):
    """Makes an account with a hub and its nodes, and a directory of their key files."""
    directory, template = fleet.directory / account, fleet.key_file.read_text()
    directory.mkdir()
    for role, count in ("hub", 1), ("node", nodes):
        for number, key in enumerate(wire.enrol(fleet.relay["relay"], account, count, role)):
            name = "hub" if role == "hub" else f"node{number}"
            (directory / name).write_text(re.sub(r"Bearer \w+", f"Bearer {key.hex()}", template))
    return Server(fleet.relay["relay"], "relay", directory)


def newer_nats():
    """Gives the program. The first time, apt fetches it from this machine's mirror, and installs nothing."""
    program = NEWER_HOME / "usr/sbin/nats-server"
    if program.exists():
        return program

    def run(*command):
        subprocess.run(command, cwd=NEWER_HOME, stdout=sys.stderr, check=True)

    ask = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.check_output(ask, text=True).split()
    assert mirrors, "apt knows no mirror of Debian. Run: apt-get update"
    (NEWER_HOME / "lists/partial").mkdir(parents=True, exist_ok=True)
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (NEWER_HOME / "sources").write_text(f"deb [signed-by={keyring}] {mirrors[0]} {NEWER_SUITE} main\n")
    places = {"Etc::SourceList": "sources", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": ""}
    apt = ["apt-get", "-qq", *(f"-oDir::{key}={NEWER_HOME / name}" for key, name in places.items())]
    run(*apt, "update")
    run(*apt, "download", "nats-server")
    run("dpkg-deb", "--extract", *NEWER_HOME.glob("*.deb"), ".")
    return program


class Nats(contextlib.AbstractContextManager):
    """It has the relay's certificate, and time for a storm's handshakes. Its docs advise no other tuning."""

    def __init__(self, fleet, program, more=""):
        state, self.port, self.program = fleet.relay["relay"].state, free_port(), program
        self.version = subprocess.check_output([program, "--version"], text=True).split()[1].lstrip("v")
        self.config = fleet.directory / f"nats-{self.port}.conf"
        self.config.write_text(
            f'listen: "127.0.0.1:{self.port}"\nauthorization {{ timeout: 60 }}\n'
            f'tls {{ cert_file: "{state}/tls.crt", key_file: "{state}/tls.key", timeout: 60 }}\n{more}\n'
        )
        self.start()

    def answers(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def start(self):
        command = ["prlimit", "--nofile=20000", self.program, "--config", self.config]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(self.answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __exit__(self, *_):
        self.kill()

    def manage(self, operation, **request):
        """Calls JetStream's API."""
        context, body = ssl._create_unverified_context(), json.dumps(request)
        with socket.create_connection(("127.0.0.1", self.port)) as plain:
            plain.recv(4 * KIB)
            with context.wrap_socket(plain) as secure, secure.makefile("rw", newline="") as lines:
                lines.write('CONNECT {"verbose":false}\r\nSUB reply 1\r\n')
                lines.write(f"PUB $JS.API.{operation} reply {len(body)}\r\n{body}\r\n")
                lines.flush()
                answer = json.loads(next(line for line in lines if line.startswith("{")))
        assert "error" not in answer, answer
        return answer


@contextlib.contextmanager
def servers(nodes):
    """The older NATS, the newer one and the relay, by name."""
    with (
        local.relay() as fleet,
        Nats(fleet, "/usr/sbin/nats-server") as old,
        Nats(fleet, newer_nats()) as new,
    ):
        peers = {f"NATS {each.version}": Server(each, "nats", each.port) for each in (old, new)}
        yield {**peers, "Relay": enrol(fleet, "load", nodes)}
