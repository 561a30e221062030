"""Runs inside the host: what a large repository and a long queue cost.

Usage: scale.py ROW FLEETS, as for timing.py. Prints, for each fleet and each thing that is measured, its
milliseconds in each round and those of what it is compared with.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

from bench import timing

FILES = 20_000
SHORT_QUEUE, LONG_QUEUE = 1_000, 10_000
BATCH = 100
# The clock stops when the job starts. Deleting the files spares the host's disk.
READY_JOB = f"date +%s.%N; test $(find src -type f | wc -l) = {FILES} && rm -r src"
ENDLESS_JOB = "exec sleep infinity"


def git(repository, *arguments):
    identity = "-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"
    subprocess.run(["git", "-C", repository, *identity, *arguments], check=True, stdout=subprocess.DEVNULL)


def make_repository(repository, n_files=FILES):
    for n in range(n_files):
        path = repository / "src" / str(n // 100) / f"{n}.c"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"int value_{n} = {n};\n" * 50)
    git(repository, "init", "--quiet")
    git(repository, "add", ".")
    git(repository, "commit", "--quiet", "--message=Start")
    git(repository, "gc", "--quiet")


def time_worktree(repository):
    start = time.time()
    git(repository, "worktree", "add", "--quiet", "--detach", "../worktree")
    elapsed = time.time() - start
    git(repository, "worktree", "remove", "../worktree")
    return 1000 * elapsed


def time_workspace(repository, fleet):
    command = [timing.SPAWN[0], "spawn", "--wait", "--repo", repository, READY_JOB]
    start = time.time()
    ready = subprocess.check_output(command, env={"PATH": "/usr/bin", **fleet["environment"]})
    return 1000 * (float(ready) - start)


def workspace(fleet):
    # On the file system that the workspaces are on.
    with tempfile.TemporaryDirectory(dir="/var/lib") as directory:
        repository = Path(directory) / "repository"
        make_repository(repository)
        time_workspace(repository, fleet)
        rounds = [
            (time_workspace(repository, fleet), time_worktree(repository)) for _ in range(timing.ROUNDS)
        ]
    return {"ready": list(zip(*rounds))}


def queue(fleet):
    calls = {
        "list": ("list_agents", {}),
        "spawn": ("spawn_agent", {"prompt": ENDLESS_JOB}),
        "wait": ("wait_for_agents", {"timeout_ms": 0}),
    }

    def cost_at(length, call):
        while (missing := length - bus.call(*calls["wait"])["pending_count"]) > 0:
            bus.call("spawn_agents", {"prompts": [ENDLESS_JOB] * min(missing, BATCH)})
        client = types.SimpleNamespace(run=lambda: bus.call(*call))
        return [timing.latency(client, 20) for _ in range(timing.ROUNDS)]

    with contextlib.closing(timing.Bus(fleet)) as bus:
        short, long = (
            {name: cost_at(length, call) for name, call in calls.items()}
            for length in (SHORT_QUEUE, LONG_QUEUE)
        )
    return {name: [long[name], short[name]] for name in calls}


ROWS = {"workspace": workspace, "queue": queue}

if __name__ == "__main__":
    print(json.dumps({name: ROWS[sys.argv[1]](fleet) for name, fleet in json.loads(sys.argv[2]).items()}))
