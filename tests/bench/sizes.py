"""Large prompts, answers, logs and repositories, at a size and at ten times it. It needs no root."""

import contextlib
import ctypes
import subprocess
import time

from bench import interfaces, scale
from bench.interfaces import runs, through

KIB = 1024
LINE = '# A line of "source", as long as most are: int value = f(x, y);\n'


def lines(kib):
    return LINE * (kib * KIB // len(LINE))


@contextlib.contextmanager
def prompts(fleet, kib):
    fleet.add_node()
    with interfaces.clients(fleet.hub) as c:
        yield {"Spawn to result": runs(c, "exit\n" + lines(kib))}


@contextlib.contextmanager
def answers(fleet, kib):
    fleet.add_node()
    size = (fleet.shared / "text").write_text(lines(kib))
    with interfaces.clients(fleet.hub) as c:
        yield {"Spawn to the whole answer": runs(c, f"cat {fleet.shared}/text", size)}


@contextlib.contextmanager
def logs(fleet, n_lines):
    fleet.add_node()
    job = f"yes '{LINE.strip()}' | head -n {n_lines} >&2"

    def read_by_bus(agent, offset=0):
        while size := c.bus.read(agent, b"ReadLog", b"tb", ctypes.c_uint64(offset), 1):
            offset += size
        assert offset == n_lines * len(LINE)

    def slowest_call():
        """This one asks for no commit, and so leaves it to the hub when to make one."""
        waits = []
        with fleet.hub.popen("spawn", "--wait", job) as writer:
            while writer.poll() is None:
                started = time.perf_counter()
                c.bus.overview(0)
                waits.append(time.perf_counter() - started)
                time.sleep(0.002)
        return max(waits)

    with interfaces.clients(fleet.hub) as c:
        ended = c.mcp.spawn(job)
        c.mcp.wait()
        yield {
            "Write, and follow to the end": through(
                lambda: c.cli("logs", "--follow", fleet.hub.spawn(job)),
                lambda: read_by_bus(c.bus.call("spawn_agent", {"prompt": job})["agent_id"]),
            ),
            "Read afterwards": through(
                lambda: c.cli("logs", ended),
                lambda: read_by_bus(ended),
                lambda: c.mcp.read_part(ended, "log"),
            ),
            "The slowest other call meanwhile": through(bus=slowest_call),
        }


@contextlib.contextmanager
def repositories(fleet, n_files):
    fleet.add_node()
    repository = fleet.directory / "repository"
    scale.make_repository(repository, n_files)
    # Git tells time in seconds, and no agent is done within the second of its checkout.
    job = "sleep 1; echo more >>src/0/0.c; date +%s.%N"

    def collect():
        completion = fleet.hub.json("spawn", "--wait", "--repo", repository, "--mutates-workspace", job)
        assert completion["branch"]
        return time.time() - float(completion["text"])

    yield {"From an edit to its result": through(collect)}


@contextlib.contextmanager
def histories(fleet, n_commits):
    fleet.add_node()
    repository, cli = fleet.directory / "repository", interfaces.Cli(fleet.hub)
    scale.git(fleet.directory, "init", "--quiet", "--initial-branch=main", repository)
    commit = "commit refs/heads/main\ncommitter Bench <bench@example.invalid> 1 +0000\ndata 0\n\n"
    subprocess.run(
        ["git", "-C", repository, "fast-import", "--quiet"], input=commit * n_commits, text=True, check=True
    )
    with contextlib.closing(interfaces.Mcp(fleet.hub)) as session:
        cli.run("true", "--repo", repository)
        yield {
            "Spawn to result": through(
                lambda: cli.run("true", "--repo", repository),
                session=lambda: session.run("true", constraints={"workspace": {"repo": str(repository)}}),
            )
        }


@contextlib.contextmanager
def agents(fleet, n):
    """They wait for the node's one slot."""
    fleet.add_node(MaxAgents=1)
    with interfaces.clients(fleet.hub) as c:
        for _ in range(n // 100):
            c.mcp.call("spawn_agents", prompts=[scale.ENDLESS_JOB] * 100)
        yield {
            "`top --once`, with all of them": through(
                lambda: c.cli("top", "--once"), lambda: c.bus.overview(n)
            ),
            "A refresh of `top`, 40 rows": through(bus=lambda: c.bus.overview(40)),
        }


SCENES = {
    "KiB of prompt": (prompts, 400),
    "KiB of answer": (answers, 1_000),
    "lines of log": (logs, 30_000),
    "files in a repository": (repositories, 2_000),
    "commits in a repository": (histories, 2_000),
    "agents in `top`": (agents, 100),
}


def measure():
    return interfaces.compare(SCENES)


ratios, table = interfaces.ratios, interfaces.table
