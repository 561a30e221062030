"""What is counted rather than timed, from outside the host."""

import re
import time

from bench import perf
from bench.testbed import DAEMONS, FLEETS, testbed

TURNS = 50
SYNCED_TURNS = 200
IDLE_SECONDS = 30
# The launcher hangs up on the service manager 10 s after its last launch.
SETTLE_SECONDS = 12
SYNC_CALLS = "fsync", "fdatasync", "sync", "syncfs", "sync_file_range", "msync"


def _field(path, name):
    return int(re.search(rf"^{name}:\s*(\d+)", path.read_text(), re.MULTILINE)[1])


def _syncs_per_turn(bed, fleet, at_once):
    calls = [f"enter_{call}" for call in SYNC_CALLS]
    events = perf.system_calls(bed.host, calls, lambda: bed.run_jobs(fleet, SYNCED_TURNS, at_once))
    return round(sum(event.program.startswith("nfltr") for event in events) / SYNCED_TURNS, 1)


def syncs(fleets):
    with testbed(fleets) as bed:
        return {fleet: {n: _syncs_per_turn(bed, fleet, n) for n in (1, 8)} for fleet in fleets}


def memory(fleets):
    """One fleet at a time, because fleets side by side would share their pages."""
    sizes = {}
    for fleet in fleets:
        with testbed([fleet]) as bed:
            bed.run_jobs(fleet, TURNS)
            sizes[fleet] = (
                sum(_field(each / "smaps_rollup", "Pss") for each in bed.daemons(fleet).values()) / 1024
            )
    return sizes


def _worker_kib(bed, fleet):
    with_fleet = {"env": FLEETS[fleet]["environment"]}
    agent = bed.host.run("nfltrctl spawn 'seq 100000; sleep 60'", **with_fleet).stdout.strip()
    bed.host.wait_until("pgrep -x sleep")
    (worker,) = bed.processes("nfltr-agent")
    size = sum(_field(worker / "smaps_rollup", name) for name in ("Private_Clean", "Private_Dirty"))
    bed.host.run(["nfltrctl", "stop", agent], **with_fleet)
    bed.host.wait_until("! pgrep -x nfltr-agent")
    return size


def worker(fleets):
    """The only one, so that its program and libraries count as its own too."""
    with testbed(fleets) as bed:
        return {fleet: _worker_kib(bed, fleet) for fleet in fleets}


def wakeups(fleets):
    """A daemon that wakes goes back to sleep, which the kernel counts as a voluntary context switch."""

    def sleeps(process):
        return sum(_field(task / "status", "voluntary_ctxt_switches") for task in process.glob("task/*"))

    with testbed(fleets) as bed:
        for fleet in fleets:
            bed.run_jobs(fleet, 1)
        daemons = {fleet: bed.daemons(fleet) for fleet in fleets}
        time.sleep(SETTLE_SECONDS)
        before = {process: sleeps(process) for each in daemons.values() for process in each.values()}
        time.sleep(IDLE_SECONDS)
        since = {process: sleeps(process) - count for process, count in before.items()}
        return {fleet: {name: since[daemons[fleet][name]] for name in DAEMONS} for fleet in fleets}
