"""A fleet that runs from the build directory, for the rows that need no host."""

import contextlib
import os
import tempfile
from pathlib import Path

from support.fleet import Fleet
from support.hosts import SOURCE

BUILD = Path(os.environ.get("NFLTR_BUILD_DIR") or SOURCE / "build")


def cpu_seconds(process):
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


@contextlib.contextmanager
def new_fleet():
    """Its state is on a disk, as /tmp may not be."""
    before, tempfile.tempdir = tempfile.tempdir, "/var/tmp"
    fleet = Fleet(BUILD)
    tempfile.tempdir = before
    try:
        yield fleet
    finally:
        with contextlib.redirect_stdout(None):
            fleet.close()


@contextlib.contextmanager
def relay():
    """Yields a fleet with `key_file`, a script's key."""
    with new_fleet() as fleet:
        fleet.start_relay()
        fleet.hub, fleet.key_file = fleet.add_owner(), fleet.directory / "key"
        fleet.hub.ctl("key", "add", "load", "--output", fleet.key_file)
        yield fleet
