"""The same job on `nfltrctl up`, Temporal and Nomad. It needs no root."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import peers, report, timing
from bench.local import BUILD, new_fleet
from support import isolation
from support.fleet import up

AT_ONCE, WARM_UP_JOBS, IDLE_SECONDS = 8, 32, 3
COMMAND, KEPT = "`nfltrctl spawn --wait`", "nfltr, kept connection"
# A round's jobs one after another, and AT_ONCE at a time. The slower get fewer, to keep the row short.
JOBS = {"Temporal": (20, 64), "Nomad": (3, 16), KEPT: (40, 160), COMMAND: (40, 160)}
# What each figure is compared by, so that more is better.
RATES = {"ms": "per_second_in_a_row", "per_second": "per_second"}


def missing():
    if not shutil.which("micromamba"):
        return "it installs Temporal and Nomad with micromamba, which is not on PATH. Install it first."


def pss_mib(pid):
    """With its descendants."""
    process = Path(f"/proc/{pid}")
    children = [child for each in process.glob("task/*/children") for child in each.read_text().split()]
    own = int(re.search(r"^Pss:\s*(\d+)", (process / "smaps_rollup").read_text(), re.MULTILINE)[1])
    return own / 1024 + sum(map(pss_mib, children))


def throughput(clients, jobs):
    """Each client has one job under way."""

    def work(client):
        for _ in range(jobs // len(clients)):
            client.run()

    with ThreadPoolExecutor(len(clients)) as pool:
        start = time.perf_counter()
        list(pool.map(work, clients))
        return jobs / (time.perf_counter() - start)


def one_round(clients, in_a_row, together):
    ms = timing.latency(clients[0], in_a_row)
    return {"ms": ms, "per_second_in_a_row": 1000 / ms, "per_second": throughput(clients, together)}


def measure_here():
    with new_fleet() as fleet, contextlib.ExitStack() as stack:
        machine = fleet.machine("up")
        options = "--harness", "shell", "--allow-all-tools", "--max-agents", str(AT_ONCE)
        log = stack.enter_context((machine.directory / "log").open("w"))
        servers = {
            "Temporal": peers.Temporal(stack, fleet.directory / "temporal").servers,
            "Nomad": peers.Nomad(stack, fleet.directory / "nomad").servers,
            "nfltr": {"up": stack.enter_context(up(machine, *options, stderr=log))},
        }
        connect = {
            "Temporal": peers.TemporalClient,
            "Nomad": peers.NomadClient,
            KEPT: lambda: timing.Bus({"bus": machine.directory / "run/hub.sock"}),
            COMMAND: lambda: timing.Command(
                [str(BUILD / "nfltrctl"), *timing.SPAWN[1:]], machine.environment
            ),
        }
        clients = {
            name: [stack.enter_context(contextlib.closing(new())) for _ in range(AT_ONCE)]
            for name, new in connect.items()
        }

        for each in clients.values():
            throughput(each, WARM_UP_JOBS)
        time.sleep(IDLE_SECONDS)
        memory = {
            name: {part: pss_mib(process.pid) for part, process in parts.items()}
            for name, parts in servers.items()
        }
        rounds = report.interleave({name: lambda n=name: one_round(clients[n], *JOBS[n]) for name in JOBS})
        return {"rounds": rounds, "memory": memory}


def measure():
    """Only the installation has a network."""
    peers.install()
    command = [sys.executable, "-m", "bench.orchestrators"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def ratios(results):
    rounds = results["rounds"]
    return {
        (figure, ours, peer): report.Ratio.of(rounds[ours], rounds[peer], figure)
        for ours in (KEPT, COMMAND)
        for peer in ("Temporal", "Nomad")
        for figure in RATES.values()
    }


def goals(results):
    for name, figure, wanted in ("Spawn to result", "ms", 5), ("Jobs a second", "per_second", 6):
        ratio = ratios(results)[RATES[figure], COMMAND, "Temporal"].median
        yield report.Goal(f"{name} with nfltrctl up, to Temporal", ratio, wanted)


def table(results):
    rounds, memory, lines = results["rounds"], results["memory"], []
    for title, figure in ("Spawn to result, ms", "ms"), (
        f"Jobs a second, {AT_ONCE} at a time",
        "per_second",
    ):
        lines.append(
            [title, *(report.spread([one[figure] for one in rounds[name]], ",.1f") for name in JOBS)]
        )
        for peer in "Temporal", "Nomad":
            cells = (f"{ratios(results)[RATES[figure], ours, peer]:.1f}" for ours in (KEPT, COMMAND))
            lines.append([f"Times better than {peer}", "", "", *cells])
    temporal, nomad, ours = (f"{sum(parts.values()):.1f}" for parts in memory.values())
    temporal += f", of which the server {memory['Temporal']['server']:.1f}"
    lines.append(["Idle memory (PSS), MiB", temporal, nomad, ours, ours])
    return report.markdown(["", *JOBS], lines)


if __name__ == "__main__":
    isolation.isolate_network()
    print(json.dumps(measure_here()))
