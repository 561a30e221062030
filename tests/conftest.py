"""What every test shares: a network with nothing on it, the build under test, and no silent skips in CI."""

import os
import signal

import pytest

from support.isolation import isolate_network
from support.source import BUILD_DIR

ISOLATION_FAILURE = pytest.StashKey[OSError]()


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
    return BUILD_DIR
