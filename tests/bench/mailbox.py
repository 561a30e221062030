"""Synced appends to a relay's mailboxes, beside Redis with `appendfsync always`. It needs no root."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from bench import report
from support.fleet import Fleet, wait_until
from support.hosts import SOURCE
from support.tunnels import free_port

BUILD = Path(os.environ.get("NFLTR_BUILD_DIR") or SOURCE / "build")
SECONDS = 1.5
PRODUCERS, SIZE = 64, 1024
REDIS_APPENDS = 60000


def cpu_seconds(process):
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


@contextlib.contextmanager
def new_fleet():
    """Its state is on a disk, as /tmp may not be."""
    before, tempfile.tempdir = tempfile.tempdir, "/var/tmp"
    fleet = Fleet(BUILD)
    tempfile.tempdir = before
    try:
        yield fleet
    finally:
        with contextlib.redirect_stdout(None):
            fleet.close()


@contextlib.contextmanager
def relay():
    """Yields a fleet with `key_file`, a script's key."""
    with new_fleet() as fleet:
        fleet.start_relay()
        fleet.hub, fleet.key_file = fleet.add_owner(), fleet.directory / "key"
        fleet.hub.ctl("key", "add", "load", "--output", fleet.key_file)
        yield fleet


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


def append_to_redis(server, port, *options):
    command = [
        "redis-benchmark",
        "-p",
        port,
        *options,
        "--csv",
        "-c",
        PRODUCERS,
        "-r",
        PRODUCERS,
        "-n",
        REDIS_APPENDS,
    ]
    command += ["XADD", "load:__rand_int__", "MAXLEN", "~", "200", "*", "payload", "x" * SIZE]
    before, children = cpu_seconds(server), sum(os.times()[2:4])
    output = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout
    got = dict(zip(*(json.loads(f"[{line}]") for line in output.splitlines())))
    return {
        "per_second": float(got["rps"]),
        "p99_ms": float(got["p99_latency_ms"]),
        "server_us": (cpu_seconds(server) - before) / REDIS_APPENDS * 1e6,
        "client_us": (sum(os.times()[2:4]) - children) / REDIS_APPENDS * 1e6,
    }


def measure():
    """Gives each contender's rounds."""
    with relay() as fleet, redis(fleet) as (server, secure, plain):
        contenders = {
            "Redis, TLS": lambda: append_to_redis(server, secure, "--tls", "--insecure"),
            "Redis, no TLS": lambda: append_to_redis(server, plain),
            "`AppendStream`": lambda: append_to_relay(fleet),
            "`AppendStream`, on 4 connections": lambda: append_to_relay(fleet, "stream", 4),
            "`Append`": lambda: append_to_relay(fleet, "call"),
            "Repeated keys, which store nothing": lambda: append_to_relay(fleet, "repeat"),
        }
        return report.interleave(contenders)


def ratio(results, name):
    return report.median(results[name], "per_second") / report.median(results["Redis, TLS"], "per_second")


def goals(results):
    return [report.Goal("Mailbox append, to Redis", ratio(results, "`AppendStream`"), 1)]


def table(results):
    lines = [
        [
            name,
            report.spread([each["per_second"] for each in rounds], ",.0f"),
            f"{ratio(results, name):.2f}×",
            *(f"{report.median(rounds, figure):.1f}" for figure in ("p99_ms", "server_us", "client_us")),
        ]
        for name, rounds in results.items()
    ]
    heading = [
        "",
        "Appends a second",
        "To Redis with TLS",
        "p99, ms",
        "Server's CPU, µs",
        "Client's CPU, µs",
    ]
    return report.markdown(heading, lines)
