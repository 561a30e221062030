"""Synced appends to a relay's mailboxes, beside Redis and JetStream, which sync too. It needs no root."""

import contextlib
import json
import os
import subprocess
import tempfile

from bench import report, routers
from bench.local import BUILD, cpu_seconds, relay
from support.fleet import wait_until
from support.tunnels import free_port

SECONDS = 1.5
PRODUCERS, SIZE = 64, 1024
REDIS_APPENDS = 60000
REDIS, JETSTREAM, OURS = "Redis, TLS", "JetStream", "`AppendStream`"


def load_command(fleet, mode="stream", connections=PRODUCERS, seconds=SECONDS):
    numbers = PRODUCERS, connections, SIZE, seconds
    return [BUILD / "tests/bench/mailbox-load", fleet.key_file, mode, *map(str, numbers)]


def append_to_relay(fleet, *options):
    server = fleet.relay["relay"].process
    before = cpu_seconds(server)
    got = json.loads(
        subprocess.run(load_command(fleet, *options), stdout=subprocess.PIPE, check=True).stdout
    )
    return {
        "per_second": got["appends"] / got["seconds"],
        "p99_ms": got["p99_us"] / 1e3,
        "server_us": (cpu_seconds(server) - before) / got["appends"] * 1e6,
        "client_us": got["cpu_seconds"] / got["appends"] * 1e6,
    }


@contextlib.contextmanager
def redis(fleet):
    """Yields the process, its TLS port and its plain one. It has the relay's certificate and disk."""
    state, secure, plain = fleet.relay["relay"].state, free_port(), free_port()
    settings = {
        "bind": "127.0.0.1",
        "port": plain,
        "tls-port": secure,
        "tls-cert-file": state / "tls.crt",
        "tls-key-file": state / "tls.key",
        "tls-auth-clients": "no",
        "dir": fleet.directory,
        "appendonly": "yes",
        "appendfsync": "always",
        "auto-aof-rewrite-percentage": "0",
        "save": "",
    }
    command = ["redis-server", *(word for key, value in settings.items() for word in (f"--{key}", value))]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(
                lambda: b"PONG"
                in subprocess.run(["redis-cli", "-p", plain, "ping"], capture_output=True).stdout
            )
            yield server, secure, plain
        finally:
            server.kill()


def run_redis_benchmark(server, port, options, n):
    command = ["redis-benchmark", "-p", port, *options, "--csv", "-c", PRODUCERS, "-r", PRODUCERS, "-n", n]
    command += ["XADD", "load:__rand_int__", "MAXLEN", "~", "200", "*", "payload", "x" * SIZE]
    before, children = cpu_seconds(server), sum(os.times()[2:4])
    output = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout
    got = dict(zip(*(json.loads(f"[{line}]") for line in output.splitlines())))
    return {
        "wall": n / float(got["rps"]),
        "server": cpu_seconds(server) - before,
        "client": sum(os.times()[2:4]) - children,
        "p99_ms": float(got["p99_latency_ms"]),
    }


def append_to_redis(server, port, *options):
    """redis-benchmark times its handshakes too, so a run of little else is taken off."""
    short, long = (run_redis_benchmark(server, port, options, PRODUCERS + n) for n in (0, REDIS_APPENDS))
    each = {key: (long[key] - short[key]) / REDIS_APPENDS for key in ("wall", "server", "client")}
    return {
        "per_second": 1 / each["wall"],
        "p99_ms": long["p99_ms"],
        "server_us": each["server"] * 1e6,
        "client_us": each["client"] * 1e6,
    }


@contextlib.contextmanager
def jetstream(fleet, subjects):
    """With a stream for each of the subjects. It is spared deleting anything."""
    store = f'jetstream {{ store_dir: "{tempfile.mkdtemp(dir=fleet.directory)}", sync_interval: always }}'
    with routers.Nats(fleet, routers.newer_nats(), store) as server:
        for n, subject in enumerate(subjects):
            server.manage(f"STREAM.CREATE.s{n}", name=f"s{n}", subjects=[subject])
        yield server


def append_to_jetstream(server):
    def n_stored():
        return sum(each["state"]["last_seq"] for each in server.manage("STREAM.LIST")["streams"])

    before = n_stored()
    got = routers.Server(server, "jetstream", server.port).route("ask", PRODUCERS, SIZE, seconds=SECONDS)
    assert n_stored() >= before + got["messages"], "JetStream has refused some"
    client_us = got["generator"] / got["per_second"] * 1e6
    return {**got, "p99_ms": got["p99_us"] / 1e3, "client_us": client_us}


def measure():
    """Gives each contender's rounds."""
    with (
        relay() as fleet,
        redis(fleet) as (server, secure, plain),
        jetstream(fleet, [f"load.{n}.1" for n in range(PRODUCERS)]) as apart,
        jetstream(fleet, ["load.*.1"]) as together,
    ):
        contenders = {
            REDIS: lambda: append_to_redis(server, secure, "--tls", "--insecure"),
            "Redis, no TLS": lambda: append_to_redis(server, plain),
            JETSTREAM: lambda: append_to_jetstream(apart),
            "JetStream, one stream for all": lambda: append_to_jetstream(together),
            OURS: lambda: append_to_relay(fleet),
            f"{OURS}, on 4 connections": lambda: append_to_relay(fleet, "stream", 4),
            "`Append`": lambda: append_to_relay(fleet, "call"),
            "Repeated keys, which store nothing": lambda: append_to_relay(fleet, "repeat"),
        }
        return report.interleave(contenders)


def ratios(results):
    return {
        (name, peer): report.Ratio.of(rounds, results[peer], "per_second")
        for name, rounds in results.items()
        for peer in (REDIS, JETSTREAM)
        if name != peer
    }


def goals(results):
    for peer, wanted in (REDIS, 1), (JETSTREAM, 8):
        yield report.Goal(
            f"Mailbox append, to {peer.split(',')[0]}", ratios(results)[OURS, peer].median, wanted
        )


def table(results):
    lines = [
        [
            name,
            report.spread([each["per_second"] for each in rounds], ",.0f"),
            *(format(ratios(results).get((name, peer), "")) for peer in (REDIS, JETSTREAM)),
            *(f"{report.median(rounds, figure):.1f}" for figure in ("p99_ms", "server_us", "client_us")),
        ]
        for name, rounds in results.items()
    ]
    heading = [
        "",
        "Appends a second",
        "To Redis with TLS",
        "To JetStream",
        "p99, ms",
        "Server's CPU, µs",
        "Client's CPU, µs",
    ]
    return report.markdown(heading, lines)
