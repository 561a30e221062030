"""What every test shares: a network with nothing on it, the build under test, and no silent skips in CI."""

import ctypes
import fcntl
import os
import signal
import socket
import struct
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parent.parent
ISOLATION_FAILURE = pytest.StashKey[OSError]()

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def unshare(flags):
    if ctypes.CDLL(None, use_errno=True).unshare(flags) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def isolate_network():
    """Leaves only loopback, so that no test can reach a real model API or collide with a real port."""
    uid, gid = os.geteuid(), os.getegid()
    if uid == 0:
        unshare(CLONE_NEWNET)
    else:
        # The ids map to themselves, so the programs under test still run as an ordinary user.
        unshare(CLONE_NEWUSER | CLONE_NEWNET)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")

    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))


def pytest_configure(config):
    # A job in the background ignores SIGINT, and so would the programs that the tests send it to.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    # A namespace is joined thread by thread, so this must precede the imports that start threads.
    try:
        isolate_network()
    except OSError as error:
        config.stash[ISOLATION_FAILURE] = error


def pytest_runtest_setup(item):
    if error := item.config.stash.get(ISOLATION_FAILURE, None):
        pytest.skip(f"cannot create a network namespace: {error}")


def fail_if_skipped_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"CI must run every test. {reason}"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    fail_if_skipped_in_ci((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    fail_if_skipped_in_ci((yield).get_result())


@pytest.fixture(scope="session")
def build_dir():
    """Where the programs under test lie: $NFLTR_BUILD_DIR, by default build/."""
    return Path(os.environ.get("NFLTR_BUILD_DIR") or SOURCE / "build").resolve()
