"""Routing through a relay beside NATS, with one generator for both. It needs no root."""

import functools

from bench import report, routers
from support.footprint import KIB

# Mode, pairs and size.
LOADS = {
    "256 B, pipelined, 4 pairs": ("stream", 4, 256),
    "16 KiB, pipelined, 4 pairs": ("stream", 4, 16 * KIB),
    "Request and reply, 64 pairs": ("ask", 64, 256),
    "Request and reply, 1 pair": ("ask", 1, 256),
}
FIGURES = {
    "per_second": ("Messages a second", ",.0f"),
    "server_us": ("Server's CPU for each, µs", ".2f"),
    "p99_us": ("p99, µs", ",.0f"),
}


def measure():
    with routers.servers(64) as servers:
        return {
            name: report.interleave(
                {who: functools.partial(each.route, *load) for who, each in servers.items()}
            )
            for name, load in LOADS.items()
        }


def figures(name):
    return [figure for figure in FIGURES if figure != "p99_us" or LOADS[name][0] == "ask"]


def ratios(results):
    return {
        (name, figure, peer): report.Ratio.of(rounds["Relay"], rounds[peer], figure)
        for name, rounds in results.items()
        for figure in figures(name)
        for peer in rounds
        if peer != "Relay"
    }


def goals(results):
    small, large, asking, _ = LOADS
    older, newer, _ = results[small]
    for title, name, figure, power, wanted in (
        ("Routing 256 B", small, "per_second", 1, {older: 1.25, newer: 3}),
        ("Routing 16 KiB", large, "per_second", 1, {older: 2.4, newer: 1.6}),
        ("Request and reply p99", asking, "p99_us", -1, {older: 3, newer: 3}),
    ):
        for peer in wanted:
            ratio = ratios(results)[name, figure, peer].median ** power
            yield report.Goal(f"{title}, to {peer}", ratio, wanted[peer])


def table(results):
    def busy(rounds):
        return "{:.0%}, {:.0%}".format(*(report.median(rounds, who) for who in ("server", "generator")))

    *peers, _ = next(iter(results.values()))
    lines = []
    for name, rounds in results.items():
        lines.append([f"**{name}**", *[""] * (2 * len(peers) + 1)])
        for figure in figures(name):
            label, style = FIGURES[figure]
            cells = [report.spread([each[figure] for each in rounds[who]], style) for who in rounds]
            lines.append([label, *cells, *(f"{ratios(results)[name, figure, peer]}" for peer in peers)])
        lines.append(["CPU of server, of generator", *map(busy, rounds.values()), *[""] * len(peers)])
    return report.markdown(["", *peers, "Relay", *(f"To {peer}" for peer in peers)], lines)
