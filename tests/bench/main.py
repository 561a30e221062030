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
    local,
    mailbox,
    nats,
    orchestrators,
    presence,
    report,
    routing,
    scale,
    share,
    sizes,
    steps,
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
    "syncs": "Syncs per turn: in a row, and 8 at a time",
    "memory": "Idle memory of the four daemons (PSS), MiB",
    "worker": "Private memory of a running worker, KiB",
    "wakeups": f"Idle wake-ups in {counts.IDLE_SECONDS} s: {', '.join(DAEMONS)}",
}
# These run from build/, with no host.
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
# Each has a table of its own. A module has measure() and table(), and may have ratios() and goals().
MODULES = {"steps": steps, **RELAY_ROWS}


def measure(row, fleets):
    if row in MODULES:
        return MODULES[row].measure()
    for module in timing, scale:
        if row in module.ROWS:
            with testbed(fleets) as bed:
                return bed.time(module, row)
    return getattr(counts, row)(fleets)


def ratios(row, figures):
    """By what is compared."""
    if row in timing.ROWS:
        return {(each,): report.Ratio.of(figures[each], figures["ssh"]) for each in figures if each != "ssh"}
    if row in scale.ROWS:
        return {
            (each, name): report.Ratio.of(*sides)
            for each in figures
            for name, sides in figures[each].items()
        }
    return getattr(MODULES.get(row), "ratios", lambda _: {})(figures)


def as_json(results):
    def listed(row):
        return [{"of": key, **ratio._asdict()} for key, ratio in ratios(row, results[row]).items()]

    return json.dumps({row: {"figures": results[row], "ratios": listed(row)} for row in results}, indent=2)


def number(value):
    return f"{value:.0f}" if value >= 50 else f"{value:.1f}"


def cell(row, figures, column):
    figure, compared = figures.get(column), ratios(row, figures)
    if figure is None:
        return ""
    if row in timing.ROWS:
        text = report.spread(figure, ".0f" if min(figure) >= 50 else ".1f")
        return text if column == "ssh" else f"{text}, {compared[(column,)]}"
    if row in scale.ROWS:
        medians = {name: map(statistics.median, sides) for name, sides in figure.items()}
        return "; ".join(
            f"{name} {number(a)} to {number(b)}, {compared[column, name]}"
            for name, (a, b) in medians.items()
        )
    return ", ".join(map(str, figure.values())) if isinstance(figure, dict) else number(figure)


def table(results, columns):
    lines = [
        [ROWS[row], *(cell(row, figures, each) for each in columns)] for row, figures in results.items()
    ]
    return report.markdown(["", *(COLUMNS[column] for column in columns)], lines)


def goals(results):
    for row, name, power in ("spawn", "Spawn to result", -1), ("throughput", "Jobs a second", 1):
        if ratio := ratios(row, results.get(row, {})).get(("system",)):
            yield report.Goal(f"{name} with system units, to ssh", ratio.median**power, 1)
    for row, module in MODULES.items():
        if row in results and hasattr(module, "goals"):
            yield from module.goals(results[row])


def build():
    for command in ["tools/dependencies", "build", "hosts", "bench"], ["packaging/build", "deb"]:
        subprocess.run(command, cwd=hosts.SOURCE, stdout=sys.stderr, check=True)
    hosts.build_image()


def build_tree():
    subprocess.run(["tools/dependencies", "build", "bench"], cwd=hosts.SOURCE, stdout=sys.stderr, check=True)
    if not (local.BUILD / "build.ninja").exists():
        subprocess.run(["meson", "setup", local.BUILD], cwd=hosts.SOURCE, stdout=sys.stderr, check=True)
    subprocess.run(["ninja", "-C", local.BUILD], stdout=sys.stderr, check=True)


def main():
    known = [*ROWS, *MODULES]
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(known)} (default: all)")
    parser.add_argument("--fleet", action="append", choices=FLEETS, help="only this kind; repeats")
    parser.add_argument("--json", action="store_true", help="print JSON, with every round and every ratio")
    parser.add_argument("--no-build", action="store_true", help="use what is in build/")
    parser.add_argument(
        "--keep", type=Path, metavar="FILE", help="add or replace these rows in this JSON file"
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
    rows = options.rows or known
    host_rows = [row for row in rows if row not in RELAY_ROWS]
    if host_rows and os.geteuid() != 0:
        parser.error("booting a host needs root: sudo tools/bench")
    if host_rows and not options.no_build:
        build()
    if host_rows != rows and not options.no_build:
        build_tree()

    fleets = [fleet for fleet in FLEETS if fleet in (options.fleet or FLEETS)]
    results, kept = (
        {},
        json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {},
    )
    for row in rows:
        print(f"Measuring {row}", file=sys.stderr)
        kept[row] = results[row] = measure(row, fleets)
        if options.keep:
            options.keep.write_text(json.dumps(kept))

    shared = {row: results[row] for row in rows if row in ROWS}
    tables = [table(shared, ["ssh", *fleets])] if shared else []
    tables += [MODULES[row].table(results[row]) for row in rows if row in MODULES]
    print(as_json(results) if options.json else "\n\n".join(tables))
    if options.chart:
        options.chart.write_text(report.chart(list(goals(kept))))


if __name__ == "__main__":
    main()
