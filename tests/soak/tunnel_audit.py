"""Judges what the ends of the tunnels saw."""

import math
from collections import Counter
from dataclasses import dataclass, field

from soak.report import usage_rows
from support.footprint import MIB

RECOVERY_SECONDS = 30
# The relay cannot tell when sessions end, and its allocator keeps what a link has had waiting.
RELAY_WINDOW = 16 * MIB


@dataclass
class Fault:
    kind: str
    target: str
    start: float
    healed: float
    recovered: float


@dataclass
class Usage:
    descriptors: int
    sessions: int
    memory: int


@dataclass
class History:
    sessions: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    usage_before: dict = field(default_factory=dict)
    usage_after: dict = field(default_factory=dict)
    surprises: list = field(default_factory=list)
    # What the allocator may keep.
    memory_slack: float = 8 * MIB


def audit_session(session, faults):
    for end, other in session.views():
        if not end.is_intact:
            yield "wrong bytes"
        elif end.saw_clean_end and end.n_received != other.size:
            yield "clean end of a cut stream"
        if end.began and not end.ended:
            yield "hung"

    ended = max(session.client.ended or math.inf, session.server.ended or 0)
    if not session.is_whole() and not any(f.start <= ended and session.asked <= f.recovered for f in faults):
        yield "cut without a fault"


def find_leaks(history):
    for name, before in history.usage_before.items():
        after = history.usage_after[name]
        memory_slack = history.memory_slack + RELAY_WINDOW * (name == "relay")
        for what, slack in ("descriptors", 0), ("sessions", 0), ("memory", memory_slack):
            if getattr(after, what) > getattr(before, what) + slack:
                yield f"leaked {what}: {name} went from {before} to {after}"


def audit(history):
    problems = [f"surprise: {each}" for each in history.surprises]
    for session in history.sessions:
        problems += [f"{finding}: {session}" for finding in audit_session(session, history.faults)]
    problems += [f"slow recovery: {f}" for f in history.faults if f.recovered - f.healed > RECOVERY_SECONDS]
    return [*problems, *find_leaks(history)]


def summary(history):
    n_whole = sum(session.is_whole() for session in history.sessions)
    n_bytes = sum(end.n_received for session in history.sessions for end, _ in session.views())
    kinds = Counter(fault.kind for fault in history.faults)
    return {
        "sessions": f"{n_whole} whole, {len(history.sessions) - n_whole} cut or refused",
        "checked": f"{n_bytes / MIB:.0f} MiB",
        "faults": ", ".join(f"{n} {kind}" for kind, n in sorted(kinds.items())),
        "recovery": f"{max((f.recovered - f.healed for f in history.faults), default=0):.1f} s at worst",
        **usage_rows(history),
    }
