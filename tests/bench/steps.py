"""Where a job's time and CPU go, with system units."""

import statistics
from collections import Counter
from itertools import pairwise

from bench import perf, report, timing
from bench.testbed import testbed

JOBS = 1000
SAMPLE_NANOSECONDS = 250_000
# Until its execve() the child has the benchmark's name.
START = "python3", "enter_execve"
# Each step, and the program and system call that end it.
STEPS = {
    "Linux and the dynamic linker start `nfltrctl`": ("nfltrctl", "enter_connect"),
    "It connects and calls `SpawnAgent`; the hub places and writes the turn": (
        "nfltr-hub",
        "enter_fdatasync",
    ),
    "The hub syncs the turn": ("nfltr-hub", "exit_fdatasync"),
    "Through the relay to the node, which writes its ledger": ("nfltr-node", "enter_fdatasync"),
    "The node syncs": ("nfltr-node", "exit_fdatasync"),
    "The node makes the spool and the FIFO": ("nfltr-node", "enter_sendmsg"),
    "The launcher renames the waiting sandbox's directory": ("nfltr-launcher", "enter_sendmsg"),
    "systemd starts the scope, and the worker gets its job": ("nfltr-agent", "exit_recvmsg"),
    "The worker saves the script": ("nfltr-agent", "enter_clone3"),
    "The shell starts and exits": ("sh", "enter_exit_group"),
    "The worker measures the workspace and writes the outcome": ("nfltr-agent", "enter_write"),
    "Through node and relay to the hub, which writes it; the worker syncs meanwhile": (
        "nfltr-hub",
        "enter_fdatasync",
    ),
    "The hub syncs the result": ("nfltr-hub", "exit_fdatasync"),
    "`nfltrctl` prints and acknowledges": ("nfltr-hub", "enter_fdatasync"),
    "The hub syncs the acknowledgement": ("nfltr-hub", "exit_fdatasync"),
    "`nfltrctl` exits and is reaped": ("python3", "exit_wait4"),
}


def _jobs(events):
    """The microseconds of each step, for each job that took them all in order."""
    ends, times = list(STEPS.values()), []
    for event in events:
        if (event.program, event.name) == START:
            times = [event.seconds]
        elif times and (event.program, event.name) == ends[len(times) - 1]:
            times.append(event.seconds)
            if len(times) > len(ends):
                yield [1e6 * (end - start) for start, end in pairwise(times)]
                times = []


def _run(bed, function, words):
    bed.python("-c", f"from bench.timing import *; {function}(Command({words!r}, {{}}), {JOBS})")


def _cpu_by_program(bed, words):
    """Milliseconds for each job."""
    clock = f"cpu-clock/period={SAMPLE_NANOSECONDS}/"
    samples = perf.record(bed.host, [clock], lambda: _run(bed, "throughput", words))
    counts = Counter(sample.program for sample in samples)
    return {program: count * SAMPLE_NANOSECONDS / 1e6 / JOBS for program, count in counts.most_common()}


def measure():
    with testbed(["system"]) as bed:
        bed.run_jobs("system", 10)
        calls = {call for _, call in (START, *STEPS.values())}
        jobs = list(_jobs(perf.system_calls(bed.host, calls, lambda: _run(bed, "latency", timing.SPAWN))))
        if len(jobs) < 0.9 * JOBS:
            raise RuntimeError(
                f"Only {len(jobs)} of {JOBS} jobs took the steps in STEPS. Bring it up to date."
            )
        cpu = {"nfltr": _cpu_by_program(bed, timing.SPAWN), "ssh": _cpu_by_program(bed, timing.SSH)}
    return {"jobs": jobs, "cpu": cpu}


def _steps_table(jobs):
    def line(name, samples):
        figures = (
            statistics.quantiles(samples, n=10)[0],
            statistics.median(samples),
            statistics.mean(samples),
        )
        return [name, *(f"{round(figure, -1):,.0f}" for figure in figures)]

    lines = [*map(line, STEPS, zip(*jobs)), line(f"**{len(jobs):,} whole jobs**", list(map(sum, jobs)))]
    return report.markdown(["Step", "10th percentile, µs", "Median, µs", "Mean, µs"], lines)


def _cpu_table(name, cpu):
    lines = [[f"`{program}`", f"{ms:.2f}"] for program, ms in cpu.items() if ms >= 0.05]
    return report.markdown(
        [f"CPU for a job of {name}", "ms"], [*lines, ["**All**", f"{sum(cpu.values()):.2f}"]]
    )


def table(results):
    return "\n\n".join(
        [_steps_table(results["jobs"]), *(_cpu_table(*each) for each in results["cpu"].items())]
    )
