"""Runs inside the host, so that entering it is not timed.

Usage: timing.py ROW FLEETS, where FLEETS is JSON: each fleet's name, environment and D-Bus address.
Prints, for ssh and each fleet, one figure for each round.
"""

import contextlib
import ctypes
import json
import os
import statistics
import subprocess
import sys
import time

ROUNDS = 5
SSH = ["/usr/bin/ssh", "-S", "/run/bench-ssh", "peer@127.0.0.1", "true"]
SPAWN = ["/usr/bin/nfltrctl", "spawn", "--wait", "true"]
PAUSE = 0.25
QUIET = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]


class Command:
    """A whole process for each job."""

    def __init__(self, words, environment):
        self.words, self.environment = words, environment

    def start(self):
        return os.posix_spawn(self.words[0], self.words, self.environment, file_actions=QUIET)

    def reap(self, pid=-1):
        if os.waitpid(pid, 0)[1] != 0:
            raise RuntimeError(f"{self.words} failed")

    def run(self):
        self.reap(self.start())

    def close(self):
        pass


class ToolClient:
    """One connection for all jobs."""

    def run(self):
        agent = self.call("spawn_agent", {"prompt": "true"})["agent_id"]
        (completion,) = self.call("wait_for_agents", {"agent_ids": [agent]})["completions"]
        if completion["state"] != "completed":
            raise RuntimeError(completion)
        self.acknowledge(completion["seq"])

    def acknowledge(self, seq):
        """`nfltrctl mcp` does this for its client."""


class Mcp(ToolClient):
    def __init__(self, fleet):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1, "text": True}
        self.server = subprocess.Popen([SPAWN[0], "mcp"], env=fleet["environment"], **pipes)
        self.last_id = 0
        client = {"name": "bench", "version": "1"}
        self.request(
            "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        )
        self.send(method="notifications/initialized")

    def send(self, **message):
        self.server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def request(self, method, parameters):
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=parameters)
        while (reply := json.loads(self.server.stdout.readline())).get("id") != self.last_id:
            pass
        return reply["result"]

    def call(self, tool, arguments):
        return self.request("tools/call", {"name": tool, "arguments": arguments})["structuredContent"]

    def close(self):
        self.server.communicate()


class Bus(ToolClient):
    OBJECT = b"xyz.nfltr.Hub1", b"/xyz/nfltr/Hub1/hub/bench", b"xyz.nfltr.Hub1.Hub"

    def __init__(self, fleet):
        self.library, self.bus = ctypes.CDLL("libsystemd.so.0"), ctypes.c_void_p()
        self.sd_bus("new", ctypes.byref(self.bus))
        self.sd_bus("set_address", self.bus, f"unix:path={fleet['bus']}".encode())
        self.sd_bus("set_bus_client", self.bus, 1)
        self.sd_bus("start", self.bus)

    def sd_bus(self, function, *arguments):
        if (result := getattr(self.library, f"sd_bus_{function}")(*arguments)) < 0:
            raise OSError(-result, f"sd_bus_{function}: {os.strerror(-result)}")

    def call(self, tool, arguments):
        method, text = tool.title().replace("_", "").encode(), json.dumps(arguments).encode()
        reply, result = ctypes.c_void_p(), ctypes.c_char_p()
        self.sd_bus("call_method", self.bus, *self.OBJECT, method, None, ctypes.byref(reply), b"s", text)
        self.sd_bus("message_read", reply, b"s", ctypes.byref(result))
        value = json.loads(result.value)
        self.library.sd_bus_message_unref(reply)
        return value

    def acknowledge(self, seq):
        seqs = b"at", 1, ctypes.c_uint64(seq)
        self.sd_bus("call_method", self.bus, *self.OBJECT, b"Acknowledge", None, None, *seqs)

    def close(self):
        self.library.sd_bus_flush_close_unref(self.bus)


def command_line(fleet):
    return Command(SPAWN, fleet["environment"])


def latency(client, jobs=100, pause=0):
    """The median, in milliseconds."""
    samples = []
    for _ in range(jobs):
        if pause:
            time.sleep(pause)
        start = time.perf_counter()
        client.run()
        samples.append(1000 * (time.perf_counter() - start))
    return statistics.median(samples)


def lone_latency(client):
    return latency(client, 7, PAUSE)


def throughput(command, jobs=200, at_once=8):
    start = time.perf_counter()
    for n in range(jobs + at_once):
        if n >= at_once:
            command.reap()
        if n < jobs:
            command.start()
    return jobs / (time.perf_counter() - start)


def busy_seconds():
    """Of the whole machine, with the kernel's own threads."""
    with open("/proc/stat") as stat:
        user, nice, system, _, _, irq, softirq = map(int, stat.readline().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def cpu_per_job(command, jobs=200):
    """In milliseconds, with what is cleared away after the last job."""
    start = busy_seconds()
    throughput(command, jobs)
    time.sleep(PAUSE)
    return 1000 * (busy_seconds() - start) / jobs


ROWS = {
    "spawn": (command_line, latency),
    "lone": (command_line, lone_latency),
    "mcp": (Mcp, latency),
    "dbus": (Bus, latency),
    "throughput": (command_line, throughput),
    "cpu": (command_line, cpu_per_job),
}


def main(row, fleets):
    connect, measure = ROWS[row]
    with contextlib.ExitStack() as stack:
        clients = {"ssh": Command(SSH, {})}
        for name, fleet in json.loads(fleets).items():
            clients[name] = stack.enter_context(contextlib.closing(connect(fleet)))
        for client in clients.values():
            latency(client, 10)
        rounds = [{name: measure(client) for name, client in clients.items()} for _ in range(ROUNDS)]
    print(json.dumps({name: [each[name] for each in rounds] for name in clients}))


if __name__ == "__main__":
    main(*sys.argv[1:])
