"""A short soak, and proof that its audit notices each kind of damage. tools/soak runs a long one."""

import copy
from dataclasses import replace

import pytest

from soak.audit import audit, summary
from soak.history import LOST_AFTER, Delivery, Fault, History, Turn, Usage
from soak.report import print_rows
from soak.run import Soak


def test_turns_run_once_and_arrive_once_while_hosts_and_daemons_break(network):
    history = Soak(network, seed=1).run(n_turns=300, n_faults=20)
    print_rows(summary(history))

    assert audit(history) == []
    assert len(history.faults) == 20
    assert sum(delivery.completion["state"] == "completed" for delivery in history.deliveries) > 150


def delivery(at, seq, turn, reason=None, fate="consumed", **fields):
    completion = {
        **{
            "seq": seq,
            "agent_id": turn.agent,
            "turn": 1,
            "machine": "node1",
            "sha": "f" * 40,
            "error": None,
        },
        **{"state": "failed" if reason else "completed", "reason": reason},
        **{"superseded": False, "redelivered": False, **fields},
    }
    return Delivery(
        at - 1, at, completion, turn.answer()[: 9 if reason else None], f"@@\n+{turn.token}\n", fate
    )


@pytest.fixture
def history():
    """One result is repeated across a crash of the hub. The other turn is lost, then superseded."""
    first = Turn("first", "workspace", 4, 0, asked=1, agent="a1", acknowledged=1)
    second = Turn("second", "long", 4, 5, asked=200, agent="a2", acknowledged=200)
    return History(
        turns=[first, second],
        deliveries=[
            delivery(2, 1, first, fate="unknown"),
            delivery(4, 1, first, redelivered=True),
            delivery(225, 2, second, "node_lost"),
            delivery(240, 3, second, superseded=True),
        ],
        faults=[
            Fault("kill", "hub", "hub", 0, 3, 3),
            Fault("mute", "node1", "link", LOST_AFTER + 9, 201, 230),
        ],
        launches=[("first", "node1"), ("second", "node1")],
        last_seq=3,
        usage_before={"hub": Usage("7", 16, 30, 4 << 20)},
        usage_after={"hub": Usage("7", 16, 30, 5 << 20)},
    )


def change(items, key, **fields):
    items[key] = replace(items[key], **fields)


def repeat(history, index, **fields):
    again = copy.deepcopy(history.deliveries[index])
    again.at += 1
    again.completion.update(fields)
    history.deliveries.append(again)
    history.last_seq = max(history.last_seq, again.completion["seq"])


def delay(history, seconds):
    for late in history.deliveries[2:]:
        late.at += seconds


DAMAGE = [
    ("gap", lambda h: h.deliveries.pop()),
    ("lost", lambda h: h.turns.append(Turn("third", "short", 2, 0, agent="a3", acknowledged=1))),
    ("never asked for", lambda h: h.turns.pop()),
    ("launched twice", lambda h: h.launches.append(("first", "node2"))),
    ("completed without a launch", lambda h: h.launches.pop(0)),
    ("wrong outcomes", lambda h: h.deliveries[3].completion.update(superseded=False)),
    ("wrong outcomes", lambda h: repeat(h, 3, seq=4)),
    ("consumed twice", lambda h: repeat(h, 1)),
    ("never consumed", lambda h: change(h.deliveries, 3, fate="abandoned")),
    ("unmarked repeat", lambda h: h.deliveries[1].completion.update(redelivered=False)),
    ("unexplained repeat", lambda h: h.faults.pop(0)),
    ("marked without cause", lambda h: h.deliveries[3].completion.update(redelivered=True)),
    ("changed", lambda h: h.deliveries[1].completion.update(state="failed")),
    ("damaged answer", lambda h: change(h.deliveries, 3, answer=h.deliveries[3].answer[:-1])),
    ("changed", lambda h: change(h.deliveries, 1, answer=h.deliveries[1].answer[:-1])),
    ("damaged partial answer", lambda h: change(h.deliveries, 2, answer="second 2\n")),
    ("damaged patch", lambda h: change(h.deliveries, 0, patch="@@\n+second\n")),
    ("lost edits", lambda h: h.deliveries[0].completion.update(sha=None)),
    ("late", lambda h: delay(h, 130)),
    ("unexplained failure", lambda h: change(h.faults, 1, host="node2")),
    ("unexplained failure", lambda h: change(h.faults, 1, seconds=2)),
    ("unexplained failure", lambda h: change(h.faults, 1, start=100, end=130)),
    ("unexplained failure", lambda h: change(h.faults, 1, kind="kill", target="node", seconds=0)),
    ("unexplained failure", lambda h: change(h.faults, 1, kind="kill", target="worker", agent="a1")),
    ("left over", lambda h: h.leftovers.append("a scope")),
    ("died by itself", lambda h: change(h.usage_after, "hub", pid="8")),
    ("leaked descriptors", lambda h: change(h.usage_after, "hub", descriptors=17)),
    ("leaked mounts", lambda h: change(h.usage_after, "hub", mounts=31)),
    ("leaked memory", lambda h: change(h.usage_after, "hub", memory=8 << 20)),
    ("surprise", lambda h: h.surprises.append("a daemon dumped core")),
]


def test_the_audit_lets_a_repeat_overtake_only_a_wait_that_had_begun(history):
    change(history.deliveries, 0, at=4.1)
    assert audit(history) == []

    change(history.deliveries, 0, asked=4.05)
    assert "consumed twice: seq 1" in audit(history)


def test_abandoning_a_delivery_explains_only_a_repeat_that_comes_after_it(history):
    history.faults.pop(0)
    change(history.deliveries, 0, fate="abandoned")
    assert audit(history) == []

    change(history.deliveries, 0, at=4.1)
    assert "unexplained repeat: seq 1" in audit(history)


@pytest.mark.parametrize("finding, doctor", DAMAGE, ids=[finding for finding, _ in DAMAGE])
def test_the_audit_names_the_damage_in_a_doctored_history(history, finding, doctor):
    assert audit(history) == []
    doctor(history)
    assert {problem.partition(":")[0] for problem in audit(history)} == {finding}
