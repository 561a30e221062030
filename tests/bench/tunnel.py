"""Tunnels beside ssh through a bastion, and beside plain TCP on a long way. It needs no root.

$NFLTR_BENCH_LINES is a regular expression that picks lines by "WORK WAY", as in "bulk (relay|ssh)".
"""

import contextlib
import fcntl
import functools
import json
import os
import re
import socket
import struct
import subprocess
import sys
from types import SimpleNamespace

from bench import report, timing
from bench.local import BUILD, cpu_seconds, new_fleet
from support import isolation, tunnels
from support.fleet import wait_until
from support.tunnels import free_port

LINES = os.environ.get("NFLTR_BENCH_LINES", "")
ROUNDS = int(os.environ.get("NFLTR_BENCH_ROUNDS", 5))
SECONDS = int(os.environ.get("NFLTR_BENCH_SECONDS", 2))
DELAY_MS = int(os.environ.get("NFLTR_BENCH_DELAY_MS", 50))
# Slow start is left out of a rate on the long way.
RAMP_SECONDS = 2

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
SIOCSIFADDR, SIOCSIFDSTADDR, SIOCSIFMTU, SIOCSIFTXQLEN = 0x8916, 0x8918, 0x8922, 0x8943

SSHD = """
    ListenAddress 127.0.0.1:{port}
    HostKey {key}
    AuthorizedKeysFile {key}.pub
    AuthenticationMethods publickey
    StrictModes no
    PidFile none
    LogLevel ERROR
"""
SSH = """
    HostName 127.0.0.1
    Port {port}
    IdentityFile {key}
    IdentityAgent none
    UserKnownHostsFile {key}.hosts
    StrictHostKeyChecking accept-new
    BatchMode yes
    ExitOnForwardFailure yes
    LogLevel QUIET
    Ciphers aes128-gcm@openssh.com
    Compression no
    RemoteCommand echo ready; exec cat
"""


def cpu_seconds_with_children(pid):
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        return cpu_seconds(SimpleNamespace(pid=pid)) + sum(
            map(cpu_seconds_with_children, children.read().split())
        )


class Way:
    """Where the two servers are reached, and the processes that carry the bytes."""

    def __init__(self, ports, carriers=(), host="127.0.0.1"):
        self.ports, self.carriers, self.host = ports, dict(carriers), host

    def cpu_seconds(self):
        return {name: cpu_seconds_with_children(each.pid) for name, each in self.carriers.items()}


class Testbed(contextlib.ExitStack):
    """Each part starts when a line first needs it."""

    def __init__(self):
        super().__init__()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.ports = {"echo": str(listener.getsockname()[1]), "bulk": free_port()}
            self.start(BUILD / "tests/bench/echo-load", "serve", stdin=listener)
        self.way, self.fleet, self.mirror = map(functools.cache, (self.way, self.fleet, self.mirror))

    def start(self, *command, **options):
        process = self.enter_context(subprocess.Popen(command, **options))
        self.callback(process.kill)
        return process

    def mirror(self, round_trip_us):
        """Returns an address that leads back here, after that long."""
        name, network = f"far{round_trip_us}", f"10.45.{len(socket.if_nameindex())}"
        with open("/dev/net/tun", "r+b", buffering=0) as device:
            fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
            for request, value in {
                SIOCSIFADDR: struct.pack("H2x4s", socket.AF_INET, socket.inet_aton(f"{network}.1")),
                SIOCSIFDSTADDR: struct.pack("H2x4s", socket.AF_INET, socket.inet_aton(f"{network}.2")),
                # With 64 KiB, plain TCP sometimes stays at a packet or two per round trip.
                SIOCSIFMTU: struct.pack("i", 9000),
                SIOCSIFTXQLEN: struct.pack("i", 16384),
            }.items():
                isolation.configure_interface(name, request, value)
            isolation.bring_up(name)
            self.start(BUILD / "tests/bench/delay-line", str(round_trip_us // 2), stdin=device)
        return f"{network}.2"

    def host(self, round_trip_us):
        return self.mirror(round_trip_us) if round_trip_us else "127.0.0.1"

    def fleet(self, round_trip_us):
        """Hub and node are that far apart, and the relay is half way between them."""
        fleet, listener, direct = self.enter_context(new_fleet()), socket.create_server(("", 0)), free_port()
        fleet.start_relay(
            listener=listener, Address=f"{self.host(round_trip_us // 2)}:{listener.getsockname()[1]}"
        )
        fleet.hub = fleet.add_owner(DirectPaths="no")
        fleet.node = fleet.add_node(
            DirectListen=direct, DirectAddress=f"{self.host(round_trip_us)}:{direct}"
        )
        for name, port in self.ports.items():
            tunnels.expose(fleet.node, name, f"127.0.0.1:{port}")
        return fleet

    def tunnel(self, path, round_trip_us):
        fleet = self.fleet(round_trip_us)
        hub = fleet.add_hub("direct") if path == "direct" else fleet.hub
        ports = {name: tunnels.forward(hub, f"node/{name}").split(":")[1] for name in self.ports}
        wait_until(
            lambda: [each["path"] for each in hub.json("status")["hub"]["tunnels"]["peers"]] == [path]
        )
        daemons = hub["hub"], fleet.relay["relay"], fleet.node["node"]
        way = Way(ports, {each.name: each.process for each in daemons})
        way.hub = hub
        return way

    def bastion(self):
        directory, port = self.fleet(0).directory, free_port()
        key = directory / "ssh-key"
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", key], check=True)
        for name, text in ("sshd", SSHD), ("ssh", SSH):
            (directory / name).write_text(text.format(port=port, key=key))
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)
        carriers = {"sshd": self.start("/usr/sbin/sshd", "-Def", directory / "sshd")}
        wait_until(lambda: is_listening(port))

        middle, near = ({name: free_port() for name in self.ports} for _ in range(2))
        for option, ports, targets in ("-R", middle, self.ports), ("-L", near, middle):
            forwards = [f"{option}127.0.0.1:{ports[name]}:127.0.0.1:{targets[name]}" for name in ports]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            client = carriers[option] = self.start(
                "ssh", "-F", directory / "ssh", *forwards, "bastion", **pipes
            )
            assert any(b"ready" in line for line in client.stdout), "ssh has failed"
        return Way(near, carriers)

    def way(self, name, round_trip_us=0):
        if name == "plain":
            return Way(self.ports, host=self.host(round_trip_us))
        return self.bastion() if name == "ssh" else self.tunnel(name, round_trip_us)


def is_listening(port):
    with open("/proc/net/tcp") as sockets:
        return f":{int(port):04X} 00000000:0000 0A" in sockets.read()


@contextlib.contextmanager
def iperf(bed, way, *options):
    """Yields the client."""
    serve = ["iperf3", "-4", "--server", "--one-off", "--port", bed.ports["bulk"]]
    command = ["iperf3", "--json", "--client", way.host, "--port", way.ports["bulk"], *map(str, options)]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(
            subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
        stack.callback(server.kill)
        wait_until(lambda: is_listening(bed.ports["bulk"]))
        client = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(client.kill)
        yield client


def bulk(bed, way, *options):
    before = way.cpu_seconds()
    with iperf(bed, way, "--time", SECONDS, *options) as client:
        got = json.load(client.stdout)
    assert "error" not in got, got["error"]
    received = got["end"]["sum_received"]
    cpu = {name: (now - before[name]) / received["bytes"] * 1e9 for name, now in way.cpu_seconds().items()}
    return {"figure": received["bits_per_second"] / 1e9, **cpu}


def far_bulk(bed, way, *options):
    return {"figure": 1000 * bulk(bed, way, "--omit", RAMP_SECONDS, *options)["figure"]}


def echo(mode, bed, way):
    command = [BUILD / "tests/bench/echo-load", mode, way.ports["echo"], str(250 * SECONDS)]
    before = way.cpu_seconds()
    got = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    cpu = {name: (now - before[name]) / got["exchanges"] * 1e6 for name, now in way.cpu_seconds().items()}
    return {"figure": got["p50_us"], "p99": got["p99_us"], **cpu}


def spawn(bed, way):
    """On the hub and the node that carry the load, if it is a tunnel's."""
    hub = getattr(way, "hub", bed.fleet(0).hub)
    command = timing.Command([str(BUILD / "nfltrctl"), *timing.SPAWN[1:]], hub.environment)
    with iperf(bed, way, "--time", 600) if way else contextlib.nullcontext() as load:
        timing.latency(command, 10)
        figure = timing.latency(command, 20 * SECONDS)
        assert not load or load.poll() is None, "iperf3 has ended"
    return {"figure": figure}


WAYS = {"idle": "nothing", "plain": "plain TCP", "ssh": "ssh", "relay": "relay", "direct": "direct"}
NEAR, FAR = ["plain", "ssh", "relay", "direct"], ["plain", "relay", "direct"]
# Each has its title, how a round is measured, its ways, their round trip in µs, and the peer.
WORKS = {
    "bulk": ("One stream, Gbit/s", bulk, NEAR, 0, "ssh"),
    "open": ("Opening a connection, µs", functools.partial(echo, "open"), NEAR, 0, "ssh"),
    "ping": ("A round trip of 64 bytes, µs", functools.partial(echo, "ping"), NEAR, 0, "ssh"),
    "spawn": ("Spawn to result beside a stream, ms", spawn, ["idle", *NEAR], 0, "idle"),
    "up": (f"To the service at {DELAY_MS} ms, Mbit/s", far_bulk, FAR, 1000 * DELAY_MS, "plain"),
    "down": (
        f"From the service at {DELAY_MS} ms, Mbit/s",
        lambda bed, way: far_bulk(bed, way, "--reverse"),
        FAR,
        1000 * DELAY_MS,
        "plain",
    ),
}


def measure_here():
    results = {}
    with Testbed() as bed:
        for work, (_, run, names, round_trip_us, _) in WORKS.items():
            names = [name for name in names if re.search(LINES, f"{work} {name}")]
            ways = {name: None if name == "idle" else bed.way(name, round_trip_us) for name in names}
            contenders = {name: functools.partial(run, bed, way) for name, way in ways.items()}
            results[work] = report.interleave(contenders, ROUNDS)
    return results


def measure():
    """Gives the rounds of each work on each way, from a process that has a network of its own."""
    command = [sys.executable, "-m", "bench.tunnel"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def ratios(results):
    return {
        (work, name): report.Ratio.of(rounds, ways[peer], "figure")
        for work, ways in results.items()
        for name, rounds in ways.items()
        if name != (peer := WORKS[work][-1]) and peer in ways
    }


def goals(results):
    for name, work, way, power, wanted in (
        ("Tunnel through the relay, to ssh", "bulk", "relay", 1, 1.1),
        ("Tunnel on a direct path, to ssh", "bulk", "direct", 1, 2),
        ("Opening a tunnel connection, to ssh", "open", "relay", -1, 1.5),
    ):
        if ratio := ratios(results).get((work, way)):
            yield report.Goal(name, ratio.median**power, wanted)


def table(results):
    def number(value):
        return f"{value:,.0f}" if value >= 20 else f"{value:.2f}"

    def median(rounds, figure="figure"):
        return report.median(rounds, figure)

    lines = []
    for work, ways in results.items():
        title = WORKS[work][0]
        for name, rounds in ways.items():
            figures = [each["figure"] for each in rounds]
            lines.append([title, WAYS[name]])
            lines[-1] += [
                f"{number(median(rounds))} ({number(min(figures))}–{number(max(figures))})",
                format(ratios(results).get((work, name), "")),
                ", ".join(f"{key} {number(median(rounds, key))}" for key in rounds[0] if key != "figure"),
            ]
            title = ""
    return report.markdown(["", "Way", "Median (range)", "Ratio", "p99, and CPU in s/GB or µs"], lines)


if __name__ == "__main__":
    isolation.isolate_network()
    print(json.dumps(measure_here()))
