"""Libraries that give a daemon a wrong clock or a failing disk."""

import functools
import subprocess
import tempfile
from pathlib import Path

LIBRARIES = tempfile.TemporaryDirectory(prefix="nfltr-preload-")


@functools.cache
def build(name):
    library, source = f"{LIBRARIES.name}/{name}.so", Path(__file__).with_name(f"{name}.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


def preload(machine, name, **variables):
    options = machine.environment.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    machine.environment.update(LD_PRELOAD=build(name), ASAN_OPTIONS=options, **variables)


def shift_clock(daemon):
    """Restarts it with the time of day 30 days and an hour ahead."""
    before = dict(daemon.machine.environment)
    preload(daemon.machine, "clock-shift")
    daemon.restart()
    daemon.machine.environment = before


def preload_faults(daemon):
    """From the daemon's next start. Returns the file that disk-faults.c describes."""
    plan = daemon.machine.directory / "disk-fault"
    preload(daemon.machine, "disk-faults", DISK_FAULT=str(plan))
    return plan
