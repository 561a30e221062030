"""A short `tools/soak tunnels`, and proof that its audit notices each kind of damage."""

import math
import random
import socket
import threading

import pytest

from soak.report import print_rows
from soak.streams import Session
from soak.tunnel_audit import Fault, History, Usage, audit, summary
from soak.tunnels import TunnelSoak, in_thread
from support.fleet import TIMEOUT


def test_streams_are_whole_or_reset_while_daemons_and_connections_break(bare_fleet):
    with TunnelSoak(bare_fleet, seed=1) as soak:
        # The sanitizer keeps freed memory, and looks for leaks itself when a daemon ends.
        soak.history.memory_slack = math.inf
        soak.carry(32)
        history = soak.run(n_faults=4, n_crowd=50, stop_seconds=[0.5])
    print_rows(summary(history))

    assert audit(history) == []
    assert {session.is_whole() for session in history.sessions} == {True, False}


def played(change=lambda data: data):
    """A session whose client's bytes pass through `change`."""
    session, (near, tap), (spout, far) = (
        Session.of(random, 1000, 0),
        socket.socketpair(),
        socket.socketpair(),
    )
    with near, tap, spout, far:
        threads = [
            in_thread(end.play, connection, other, threading.Event())
            for (end, other), connection in zip(session.views(), (near, far))
        ]
        spout.sendall(change(tap.recv(2000, socket.MSG_WAITALL)))
        for each in tap, spout:
            each.shutdown(socket.SHUT_WR)
        for thread in threads:
            thread.join(TIMEOUT)
    return session


@pytest.fixture
def history():
    """Its fault excuses any cut."""
    usage = [{"node": Usage(20, 0, 2 << 20)} for _ in range(2)]
    return History([played()], [Fault("kill", "relay", 0, math.inf, math.inf)], *usage)


DAMAGE = [
    ("wrong bytes", lambda h: h.sessions.append(played(lambda data: data[500:] + data[:500]))),
    ("wrong bytes", lambda h: h.sessions.append(played(lambda data: data + b"x"))),
    ("clean end of a cut stream", lambda h: h.sessions.append(played(lambda data: data[:-1]))),
    ("hung", lambda h: setattr(h.sessions[0].server, "ended", None)),
    (
        "cut without a fault",
        lambda h: (h.faults.clear(), setattr(h.sessions[0].client, "saw_clean_end", False)),
    ),
    ("slow recovery", lambda h: h.faults.append(Fault("cut", "node", 0, 1, 40))),
    ("leaked descriptors", lambda h: setattr(h.usage_after["node"], "descriptors", 21)),
    ("leaked sessions", lambda h: setattr(h.usage_after["node"], "sessions", 1)),
    ("leaked memory", lambda h: setattr(h.usage_after["node"], "memory", 11 << 20)),
    ("surprise", lambda h: h.surprises.append("a daemon dumped core")),
]


@pytest.mark.parametrize("finding, doctor", DAMAGE, ids=[finding for finding, _ in DAMAGE])
def test_the_audit_names_the_damage_in_a_doctored_history(history, finding, doctor):
    assert audit(history) == []
    doctor(history)
    assert {problem.partition(":")[0] for problem in audit(history)} == {finding}
