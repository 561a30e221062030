import subprocess
from pathlib import Path


def shift_clock(daemon):
    """Restarts it with the time of day 30 days and an hour ahead."""
    library = daemon.machine.directory / "clock-shift.so"
    source = Path(__file__).with_name("clock-shift.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    environment = daemon.machine.environment
    before = dict(environment)
    environment.update(
        LD_PRELOAD=str(library), ASAN_OPTIONS=before.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    )
    daemon.restart()
    daemon.machine.environment = before
