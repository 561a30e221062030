"""Runs turns through the package on throw-away hosts while breaking them, and audits what happened.

Needs root, and the image and the package that `tools/test system` builds. The seed fixes the turns and the
faults, but not their timing. For tunnels, see `tools/soak tunnels --help`.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

from soak.audit import audit, summary
from soak.report import Report
from soak.run import Soak
from support import hosts


def keep_evidence(network, history):
    directory = Path(tempfile.mkdtemp(prefix="nfltr-soak-"))
    for part in ("turns", "deliveries", "faults"):
        (directory / part).write_text("".join(f"{item}\n" for item in getattr(history, part)))
    for name, host in network.hosts.items():
        if host.is_running:
            (directory / f"{name}.journal").write_text(host.journal("--output=short-monotonic"))
    return directory


def main():
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    parser.add_argument("--turns", type=int, default=1000, help="at least so many (default: %(default)s)")
    parser.add_argument("--faults", type=int, default=50, help="(default: %(default)s)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    if options.turns < 4 or options.faults < 0:
        parser.error("it takes at least 4 turns, and no fewer than 0 faults")
    if reason := hosts.unavailable():
        sys.exit(f"Cannot soak: {reason}.")

    report = Report(options.seed)
    with hosts.Network() as network:
        history = Soak(network, options.seed, report).run(options.turns, options.faults)
        problems = audit(history)
        report.finish(summary(history), problems)
        if problems:
            sys.exit(f"The history and the hosts' journals are in {keep_evidence(network, history)}.")


if __name__ == "__main__":
    main()
