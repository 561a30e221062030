"""Measures the package beside multiplexed ssh on a throw-away host, and prints a Markdown table."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from bench import (
    blob,
    counts,
    crowd,
    events,
    growth,
    mailbox,
    nats,
    orchestrators,
    presence,
    report,
    routing,
    scale,
    share,
    sizes,
    timing,
    tunnel,
)
from bench.testbed import DAEMONS, FLEETS, testbed
from support import hosts

COLUMNS = {"ssh": "ssh", "system": "System units", "user": "User units", "up": "`up`, no scopes"}
ROWS = {
    "spawn": "Spawn to result, ms",
    "lone": f"The same after a pause of {timing.PAUSE} s, ms",
    "mcp": "Through MCP, ms",
    "dbus": "Through D-Bus, ms",
    "throughput": "Jobs a second, 8 at a time",
    "cpu": "The machine's CPU time for each of those, ms",
    "workspace": f"A warm workspace of {scale.FILES:,} files against `git worktree add`, ms",
    "queue": f"With {scale.LONG_QUEUE:,} turns queued against {scale.SHORT_QUEUE:,}, ms",
    "syncs": "Syncs per turn",
    "memory": "Idle memory of the four daemons (PSS), MiB",
    "worker": "Private memory of a running worker, KiB",
    "wakeups": f"Idle wake-ups in {counts.IDLE_SECONDS} s: {', '.join(DAEMONS)}",
}
# These run from build/, with no host, and each has a table of its own. A module has measure() and table().
RELAY_ROWS = {
    "nats": nats,
    "crowd": crowd,
    "mailbox": mailbox,
    "presence": presence,
    "blob": blob,
    "routing": routing,
    "events": events,
    "sizes": sizes,
    "growth": growth,
    "tunnel": tunnel,
    "share": share,
    "orchestrators": orchestrators,
}


def measure(row, fleets):
    print(f"Measuring {row}", file=sys.stderr)
    if row in scale.ROWS:
        with testbed(fleets) as bed:
            return {fleet: {"pairs": pairs} for fleet, pairs in bed.time(scale, row).items()}
    if row not in timing.ROWS:
        return getattr(counts, row)(fleets)

    with testbed(fleets) as bed:
        rounds = bed.time(timing, row)
    medians = {name: statistics.median(figures) for name, figures in rounds.items()}
    return {
        name: {"median": median, "ratio_to_ssh": median / medians["ssh"], "rounds": rounds[name]}
        for name, median in medians.items()
    }


def number(value):
    return f"{value:.0f}" if value >= 50 else f"{value:.1f}"


def cell(column, figure):
    match figure:
        case None:
            return ""
        case {"median": median, "ratio_to_ssh": ratio, "rounds": rounds}:
            text = f"{number(median)} ({number(min(rounds))}–{number(max(rounds))})"
            return text if column == "ssh" else f"{text}, {ratio:.2f}×"
        case {"pairs": pairs}:
            return "; ".join(
                f"{name} {number(a)} to {number(b)}, {a / b:.2f}×" for name, (a, b) in pairs.items()
            )
        case dict():
            return ", ".join(map(str, figure.values()))
    return number(figure)


def table(results, columns):
    lines = [
        [ROWS[row], *(cell(each, figures.get(each)) for each in columns)] for row, figures in results.items()
    ]
    return report.markdown(["", *(COLUMNS[column] for column in columns)], lines)


def goals(results):
    for row, name, power in ("spawn", "Spawn to result", -1), ("throughput", "Jobs a second", 1):
        if figure := results.get(row, {}).get("system"):
            yield report.Goal(f"{name} with system units, to ssh", figure["ratio_to_ssh"] ** power, 1)
    for row, module in RELAY_ROWS.items():
        if row in results and hasattr(module, "goals"):
            yield from module.goals(results[row])


def build():
    for command in ["tools/dependencies", "build", "hosts", "bench"], ["packaging/build", "deb"]:
        subprocess.run(command, cwd=hosts.SOURCE, stdout=sys.stderr, check=True)
    hosts.build_image()


def build_tree():
    if not (mailbox.BUILD / "build.ninja").exists():
        subprocess.run(["meson", "setup", mailbox.BUILD], cwd=hosts.SOURCE, stdout=sys.stderr, check=True)
    subprocess.run(["ninja", "-C", mailbox.BUILD], stdout=sys.stderr, check=True)


def main():
    known = [*ROWS, *RELAY_ROWS]
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(known)} (default: all)")
    parser.add_argument("--fleet", action="append", choices=FLEETS, help="only this kind; repeats")
    parser.add_argument("--json", action="store_true", help="print JSON, with every round")
    parser.add_argument("--no-build", action="store_true", help="use what is in build/")
    parser.add_argument(
        "--keep", type=Path, metavar="FILE", help="add the figures to those in this JSON file"
    )
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="draw all figures against their goals, as SVG"
    )
    options = parser.parse_args()

    if unknown := [row for row in options.rows if row not in known]:
        parser.error(f"there is no row {unknown[0]}. Choose from: {', '.join(known)}")
    if reason := orchestrators.missing():
        if "orchestrators" in options.rows:
            parser.error(f"cannot measure orchestrators: {reason}")
        if not options.rows:
            print(f"Leaving out orchestrators: {reason}", file=sys.stderr)
            known.remove("orchestrators")
    host_rows, relay_rows = (
        [row for row in options.rows or known if row in kind] for kind in (ROWS, RELAY_ROWS)
    )
    if host_rows and os.geteuid() != 0:
        parser.error("booting a host needs root: sudo tools/bench")
    if host_rows and not options.no_build:
        build()
    if relay_rows and not options.no_build:
        build_tree()

    fleets = [fleet for fleet in FLEETS if fleet in (options.fleet or FLEETS)]
    results = {row: measure(row, fleets) for row in host_rows}
    tables = [table(results, ["ssh", *fleets])] if host_rows else []
    for row in relay_rows:
        results[row] = RELAY_ROWS[row].measure()
        tables.append(RELAY_ROWS[row].table(results[row]))
    print(json.dumps(results, indent=2) if options.json else "\n\n".join(tables))

    if options.keep:
        results = (json.loads(options.keep.read_text()) if options.keep.exists() else {}) | results
        options.keep.write_text(json.dumps(results))
    if options.chart:
        options.chart.write_text(report.chart(list(goals(results))))


if __name__ == "__main__":
    main()
