"""How the worker gets its turn, with the test as its launcher."""

import os
import socket
import struct
import subprocess
import sys

import pytest

from support.fleet import ACTIVATE, TIMEOUT
from support.wire import generate

(pb,) = generate("worker")


@pytest.fixture
def turn(tmp_path, keep):
    """The job, the spool and the FIFO of a turn that lists its descriptors."""
    task = pb.Task(prompt=b"ls /proc/self/fd >seen")
    job = pb.Job(harness=pb.HARNESS_SHELL, turn=1, task=task).SerializeToString()
    (tmp_path / "job").write_bytes(struct.pack(">BI", 0, len(job)) + job)
    os.mkfifo(tmp_path / "fifo")
    modes = {"job": "rb", "spool": "a+b", "fifo": "r+b"}
    return [keep(open(tmp_path / name, mode, buffering=0)).fileno() for name, mode in modes.items()]


@pytest.fixture
def run_worker(build_dir, tmp_path):
    """Gives a function that runs it with descriptors from 3 on, and returns what the turn saw, if it ran."""

    def run(*fds):
        command = [sys.executable, "-ISc", ACTIVATE, ",".join(map(str, fds)), build_dir / "nfltr-agent"]
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "SHELL": "/bin/sh"}
        done = subprocess.run(
            command, pass_fds=fds, cwd=tmp_path, env=environment, capture_output=True, timeout=TIMEOUT
        )
        assert done.returncode == 0 and b"Failed" not in done.stderr, done.stderr
        return (tmp_path / "seen").read_text().split() if (tmp_path / "seen").exists() else None

    return run


@pytest.mark.parametrize("is_released", [False, True])
def test_the_launcher_may_hang_up_with_the_report_unread(turn, run_worker, is_released):
    launcher, worker = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with launcher, worker:
        worker.send(b"report")
        if is_released:
            socket.send_fds(launcher, [b"\0"], turn)
        launcher.close()
        assert run_worker(worker.fileno()) == (["0", "1", "2", "3"] if is_released else None)


def test_a_launcher_that_runs_on_through_an_upgrade_leaves_the_descriptors_in_place(turn, run_worker):
    assert run_worker(*turn) == ["0", "1", "2", "3"]
