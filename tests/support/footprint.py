"""What a daemon takes, as the kernel counts it."""

import os
import re
import resource
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20


def forgo_quarantine(machine, name):
    """Restarts a daemon so that ASan, which would keep 256 MiB of freed memory, gives it back."""
    options = machine.environment.get("ASAN_OPTIONS", "")
    options += ":quarantine_size_mb=0:thread_local_quarantine_size_kb=0"
    # Newer versions also keep dead stack frames.
    machine.environment["ASAN_OPTIONS"] = f"{options}:detect_stack_use_after_return=0"
    machine[name].kill()
    return machine[name].start()


def memory(daemon, field="VmHWM"):
    """By default, the most that has been resident."""
    return KIB * int(
        re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())[1]
    )


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


def allow_many_descriptors():
    """For this process, which holds the other ends."""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
