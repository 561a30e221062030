"""Records a host's processes with perf, from outside it."""

import subprocess
import tempfile
from typing import NamedTuple


class Event(NamedTuple):
    program: str
    seconds: float
    name: str


def record(host, events, work):
    """What happened in the host's cgroup during work(), in order."""
    with tempfile.TemporaryDirectory() as directory:
        data = f"{directory}/perf.data"
        options = f"--event={','.join(events)}", f"--cgroup={host.cgroup_name}", f"--output={data}"
        # perf mounts tracefs, and the mount is to end with it. It records for as long as cat runs.
        command = ["unshare", "--mount", "perf", "record", "--quiet", "--all-cpus", "--mmap-pages=16M"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen([*command, *options, "cat"], **pipes) as perf:
            perf.stdin.write(b"\n")
            if not perf.stdout.readline():
                raise RuntimeError("perf could not record")
            work()

        command = ["perf", "script", f"--input={data}", "--fields=comm,time,event"]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [
        Event(program.strip(), float(time.rstrip(":")), name.removeprefix("syscalls:sys_").rstrip(":"))
        for program, time, name in (line.rsplit(maxsplit=2) for line in lines)
    ]


def system_calls(host, names, work):
    """A name is such as enter_fsync or exit_fsync."""
    return record(host, [f"syscalls:sys_{name}" for name in names], work)
