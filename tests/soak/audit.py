"""Holds a history against the product's promises."""

from collections import Counter, defaultdict
from itertools import pairwise

from soak.history import LOST_AFTER
from soak.report import usage_rows

TURN_ENDS_WITHIN = 120
# A fault's effect outlasts it, by TCP's backoff or by the time that it takes to notice a dead connection.
AFTERMATH = 30
# SQLite's page cache may still be filling, and that takes 2 MiB.
MEMORY_GROWTH_MAX = 3 << 20
ENDS_A_DAEMON = {"kill", "restart", "reinstall", "crash", "reboot"}


def overlapping(faults, start, end, aftermath=AFTERMATH):
    return [fault for fault in faults if fault.start <= end and start <= fault.end + aftermath]


def handed_out(delivery):
    """A reader's thread may notice the first delivery only after another has noticed the repeat."""
    return delivery.at if delivery.completion["redelivered"] else delivery.asked


def by_seq(history):
    deliveries = defaultdict(list)
    for delivery in sorted(history.deliveries, key=handed_out):
        deliveries[delivery.completion["seq"]].append(delivery)
    return deliveries


def by_turn(history):
    """The first delivery of each seq, in the order of the seqs."""
    outcomes = defaultdict(list)
    for _, (first, *_) in sorted(by_seq(history).items()):
        outcomes[first.completion["agent_id"], first.completion["turn"]].append(first)
    return outcomes


def essence(delivery):
    fields = [delivery.completion[key] for key in ("agent_id", "turn", "state", "reason", "superseded")]
    # A turn that was given up may yet add to its partial answer.
    return fields, delivery.answer if delivery.completion["state"] == "completed" else None


def check_delivery(history):
    deliveries = by_seq(history)
    breaks = [fault for fault in history.faults if fault.host == "hub" and fault.kind in ENDS_A_DAEMON]

    for seq in sorted(set(range(1, history.last_seq + 1)) ^ set(deliveries)):
        yield f"gap: seq {seq} of {history.last_seq}"
    for seq, (first, *repeats) in deliveries.items():
        if first.completion["redelivered"] and not overlapping(breaks, first.at, first.at, TURN_ENDS_WITHIN):
            yield f"marked without cause: seq {seq}"
        if [first, *repeats][-1].fate == "abandoned":
            yield f"never consumed: seq {seq}"

        for earlier, later in pairwise([first, *repeats]):
            was_given_back = earlier.fate == "abandoned" and earlier.at <= later.at
            if earlier.fate == "consumed":
                yield f"consumed twice: seq {seq}"
            elif not later.completion["redelivered"]:
                yield f"unmarked repeat: seq {seq}"
            elif not was_given_back and not overlapping(breaks, earlier.asked, later.at, 0):
                yield f"unexplained repeat: seq {seq}"
            elif essence(earlier) != essence(later):
                yield f"changed: seq {seq}"


def explains(fault, turn, completion, was_launched):
    reason, machine = completion["reason"], completion["machine"]

    if fault.target == "worker":
        return (
            reason == "node_lost" and fault.agent == turn.agent and (fault.kind == "kill" or is_long(fault))
        )
    if not machine:
        return reason in ("no_worker", "transport_unavailable", "node_lost")
    if fault.host != machine:
        return False
    if fault.kind == "reboot" and (reason == "stopped" or (reason == "launch_failed" and not was_launched)):
        return True
    if fault.kind == "abort":
        return reason == "node_lost"
    if fault.kind == "kill":
        # Whatever has started outlives the node and the launcher.
        return reason in ("node_lost", "launch_failed") and not was_launched
    return reason in ("node_lost", "no_worker") and (fault.kind in ("crash", "reboot") or is_long(fault))


def is_long(fault):
    return fault.seconds > LOST_AFTER


def undisturbed_seconds(history, turn, outcome):
    """How long the turn took, apart from its work and the time that a fault barred its way."""
    hosts = ("hub", "relay", outcome.completion["machine"])
    seconds, until = outcome.at - turn.asked - turn.seconds, turn.asked

    for fault in sorted(overlapping(history.faults, turn.asked, outcome.at, 0), key=lambda f: f.start):
        if fault.host in hosts and fault.target != "worker":
            end = max(until, min(fault.end, outcome.at))
            seconds -= end - max(until, fault.start)
            until = end
    return seconds


def check_outcome(turn, outcome, nodes):
    completion = outcome.completion

    if completion["state"] != "completed":
        if not turn.answer().startswith(outcome.answer):
            yield "damaged partial answer"
        return
    if outcome.answer != turn.answer():
        yield "damaged answer"
    if completion["machine"] not in nodes:
        yield "completed without a launch"
    if turn.kind == "workspace" and not completion["sha"]:
        yield "lost edits"
    if outcome.patch is not None and f"\n+{turn.token}\n" not in outcome.patch:
        yield "damaged patch"


def check_turn(history, turn, outcomes, nodes):
    if len(nodes) > 1:
        yield "launched twice"
    if not outcomes:
        if turn.acknowledged:
            yield "lost"
        return
    if [outcome.completion["superseded"] for outcome in outcomes] not in ([False], [False, True]):
        yield "wrong outcomes"
    for outcome in outcomes:
        yield from check_outcome(turn, outcome, nodes)

    first, completion = outcomes[0], outcomes[0].completion
    if undisturbed_seconds(history, turn, first) > TURN_ENDS_WITHIN:
        yield "late"
    if completion["state"] == "completed" or (turn.was_stopped and completion["reason"] == "stopped"):
        return
    faults = overlapping(history.faults, turn.asked, first.at)
    if not any(explains(fault, turn, completion, bool(nodes)) for fault in faults):
        yield "unexplained failure"


def check_turns(history):
    outcomes, launches = by_turn(history), defaultdict(list)
    for token, node in history.launches:
        launches[token].append(node)

    for turn in history.turns:
        own, nodes = outcomes.pop((turn.agent, turn.number), []), launches[turn.token]
        for problem in check_turn(history, turn, own, nodes):
            ends = [(round(o.at, 1), *map(o.completion.get, ("machine", "reason", "error"))) for o in own]
            yield f"{problem}: {turn}, launched on {nodes}, ended {ends}"
    for agent, number in outcomes:
        yield f"never asked for: turn {number} of {agent}"


def check_leaks(history):
    for leftover in history.leftovers:
        yield f"left over: {leftover}"
    for daemon, before in history.usage_before.items():
        after = history.usage_after[daemon]
        if after.pid != before.pid:
            yield f"died by itself: {daemon}"
        for resource, allowance in (("descriptors", 0), ("mounts", 0), ("memory", MEMORY_GROWTH_MAX)):
            if getattr(after, resource) > getattr(before, resource) + allowance:
                yield f"leaked {resource}: {daemon} went from {before} to {after}"


def audit(history):
    """Returns the broken promises, each as 'what: details'."""
    surprises = [f"surprise: {surprise}" for surprise in history.surprises]
    return [*surprises, *check_delivery(history), *check_turns(history), *check_leaks(history)]


def summary(history):
    def tally(words):
        counts = Counter(words)
        return f"{counts.total()} ({', '.join(f'{n} {word}' for word, n in counts.most_common())})"

    def endings(superseded):
        completions = (first.completion for first, *_ in by_seq(history).values())
        return tally(c["reason"] or c["state"] for c in completions if c["superseded"] == superseded)

    outcomes = by_turn(history)
    ended = [(turn, own[0]) for turn in history.turns if (own := outcomes.get((turn.agent, turn.number)))]
    return {
        "turns": tally(turn.kind for turn in history.turns),
        "faults": tally(f"{'long ' * is_long(f)}{f.kind} {f.target}" for f in history.faults),
        "launches": tally(node for _, node in history.launches),
        "first outcomes": endings(False),
        "superseded": endings(True),
        "redelivered": sum(delivery.completion["redelivered"] for delivery in history.deliveries),
        "slowest turn": f"{max((first.at - turn.asked for turn, first in ended), default=0):.0f} s",
        **usage_rows(history),
    }
