"""What the rows share: interleaved rounds, tables, and the chart of goals."""

import statistics
from html import escape
from typing import NamedTuple

ROUNDS = 5


class Goal(NamedTuple):
    """How many times better than its peer nfltr is, and should be."""

    name: str
    ratio: float
    wanted: float


def interleave(contenders, rounds=ROUNDS):
    """Gives each contender's rounds. A round runs them all, so that a change in load reaches each."""
    results = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    return {name: [each[name] for each in results] for name in contenders}


def median(rounds, figure):
    return statistics.median(each[figure] for each in rounds)


def spread(values, style, unit=""):
    return f"{statistics.median(values):{style}}{unit} ({min(values):{style}}–{max(values):{style}})"


class Ratio(NamedTuple):
    """Of two contenders, taken within each round."""

    median: float
    low: float
    high: float
    rounds: list

    @classmethod
    def of(cls, ours, theirs, figure=None):
        """A round is a number, or has that figure."""
        rounds = [a[figure] / b[figure] if figure else a / b for a, b in zip(ours, theirs, strict=True)]
        return cls(statistics.median(rounds), min(rounds), max(rounds), rounds)

    def __format__(self, style):
        return spread(self.rounds, style or ".2f", "×")


def markdown(heading, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in [heading, ["---"] * len(heading), *lines])


def chart(goals):
    """An SVG with a bar for each ratio and a tick for its goal."""
    left, step, unit = 340, 24, 385 // max([1, *(max(goal.ratio, goal.wanted) for goal in goals)])
    bottom = 16 + step * len(goals)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{bottom + 44}" '
        'font-family="sans-serif" font-size="13" fill="#222"><rect width="100%" height="100%" fill="#fff"/>'
    ]
    for index, goal in enumerate(goals):
        y, width, tick = 14 + step * index, unit * goal.ratio, unit * goal.wanted
        colour = "#2b7bba" if goal.ratio >= goal.wanted else "#e08a1e"
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(goal.name)}</text>',
            f'<rect x="{left}" y="{y}" width="{width:.0f}" height="16" fill="{colour}"/>',
            f'<rect x="{left + tick - 1:.0f}" y="{y - 2}" width="2" height="20"/>',
            f'<text x="{left + max(width, tick, unit) + 6:.0f}" y="{y + 13}">{goal.ratio:.2f}×</text>',
        ]
    parts += [
        f'<path d="M{left + unit} 8V{bottom}" stroke="#777" stroke-dasharray="3"/>',
        f'<text x="{left + unit}" y="{bottom + 14}" text-anchor="middle">the peer</text>',
        f'<text x="390" y="{bottom + 34}" text-anchor="middle">Longer is better. A tick is the goal; '
        "blue meets it, and orange does not.</text></svg>",
    ]
    return "\n".join(parts) + "\n"
