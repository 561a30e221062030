"""Routing through a relay beside NATS, with one generator for both. It needs no root."""

import contextlib
import json
import re
import socket
import subprocess
import time

from bench import mailbox, report
from support import wire
from support.fleet import wait_until
from support.footprint import KIB, memory

SECONDS, SETTLING = 1, 2
# Mode, pairs and size.
LOADS = {
    "256 B, pipelined, 4 pairs": ("stream", 4, 256),
    "16 KiB, pipelined, 4 pairs": ("stream", 4, 16 * KIB),
    "Request and reply, 64 pairs": ("ask", 64, 256),
    "Request and reply, 1 pair": ("ask", 1, 256),
}


class Server:
    """Either server, as route-load sees it."""

    def __init__(self, daemon, *arguments):
        self.daemon, self.command = daemon, [mailbox.BUILD / "tests/bench/route-load", *map(str, arguments)]

    def start(self, *load, seconds=SECONDS):
        command = [*self.command, *map(str, (*load, seconds))]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def route(self, *load, seconds=SECONDS):
        with self.start(*load, seconds=seconds) as generator:
            generator.stdout.readline()
            before, handshakes = mailbox.cpu_seconds(self.daemon.process), mailbox.cpu_seconds(generator)
            got = json.loads(generator.stdout.readline())
            spent = mailbox.cpu_seconds(self.daemon.process) - before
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


class Nats:
    """It has the relay's certificate, and time for a storm's handshakes. Its docs advise no other tuning."""

    def __init__(self, fleet):
        state, self.port = fleet.relay["relay"].state, mailbox.free_port()
        self.config, self.process = fleet.directory / "nats.conf", None
        self.config.write_text(
            f'listen: "127.0.0.1:{self.port}"\nauthorization {{ timeout: 60 }}\n'
            f'tls {{ cert_file: "{state}/tls.crt", key_file: "{state}/tls.key", timeout: 60 }}\n'
        )

    def answers(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def start(self):
        command = ["prlimit", "--nofile=20000", "nats-server", "--config", self.config]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(self.answers)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def servers(nodes):
    with mailbox.relay() as fleet:
        nats = Nats(fleet).start()
        try:
            yield {"NATS": Server(nats, "nats", nats.port), "Relay": enrol(fleet, "load", nodes)}
        finally:
            nats.kill()


def measure():
    with servers(64) as both:
        return {
            name: report.interleave({who: lambda s=server: s.route(*load) for who, server in both.items()})
            for name, load in LOADS.items()
        }


def ratio(rounds, figure):
    return report.median(rounds["Relay"], figure) / report.median(rounds["NATS"], figure)


def goals(results):
    small, large, asking = list(results.values())[:3]
    return [
        report.Goal("Routing 256 B, to NATS", ratio(small, "per_second"), 1.25),
        report.Goal("Routing 16 KiB, to NATS", ratio(large, "per_second"), 2.4),
        report.Goal("Request and reply p99, to NATS", 1 / ratio(asking, "p99_us"), 3),
    ]


def table(results):
    lines = []
    for name, rounds in results.items():
        figures = [("a second", "per_second", ",.0f"), ("server's CPU for each, µs", "server_us", ".2f")]
        figures += [("p99, µs", "p99_us", ",.0f")] if LOADS[name][0] == "ask" else []
        for label, figure, style in figures:
            cells = [report.spread([each[figure] for each in rounds[who]], style) for who in rounds]
            lines.append([f"{name}: {label}", *cells, f"{ratio(rounds, figure):.2f}×"])
            lines[-1].append(
                ", ".join(
                    "{:.0%} and {:.0%}".format(
                        *(report.median(each, cpu) for cpu in ("server", "generator"))
                    )
                    for each in rounds.values()
                )
            )
    return report.markdown(["", "NATS", "Relay", "Ratio", "CPU of server and generator"], lines)
