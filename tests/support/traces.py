"""Looks for bytes in everything that a daemon holds."""

from pathlib import Path

from support.trees import contents_below

# Only AddressSanitizer's shadow is this large. It spans terabytes, and holds no data of the program.
SHADOW_SIZE = 128 << 20


def memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if permissions.startswith("rw") and end - start < SHADOW_SIZE:
                memory.seek(start)
                yield memory.read(end - start)


def traces(daemon, needle):
    """Returns those of "memory", "files" and "log" that hold the needle."""
    files = contents_below(daemon.machine.directory)
    places = {
        "memory": memory_of(daemon.process.pid),
        "files": (data for path, data in files.items() if path != daemon.log_path),
        "log": [daemon.log_path.read_bytes()],
    }
    return {place for place, contents in places.items() if any(needle in each for each in contents)}
