"""One soak: a rough stretch, then one in which the daemons live long enough to show a leak."""

import contextlib
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

from soak import faults
from soak.clients import PATIENCE, Clients, Connection, insist, make_turn
from soak.history import History
from soak.testbed import NODES, Testbed
from support.fleet import wait_until

GENTLE_SHARE = 0.25
TURNS_PER_SECOND = 30
# A few more than there are slots, so that some queue.
UNFINISHED_MAX = 32
READERS = 2


class Soak:
    def __init__(self, network, seed, report=lambda line: None):
        self.seed, self.report = seed, report
        self.history = History()
        self.testbed = Testbed(network)
        self.clients = Clients(self.testbed.hub, self.history)
        self.injector = faults.Injector(self.testbed, self.history)
        self.connection = Connection(self.testbed.hub)
        self.threads = ThreadPoolExecutor(256)
        self.indices = itertools.count()

    def start(self, action, *arguments):
        def guarded():
            try:
                action(*arguments)
            except Exception as error:
                self.history.surprises.append(f"{action.__name__}{arguments}: {error!r}")

        return self.threads.submit(guarded)

    def spawn_next(self):
        """Returns the tasks that it started."""
        wait_until(lambda: len(self.clients.unfinished()) < UNFINISHED_MAX, PATIENCE, "a turn to end")
        turn = make_turn(self.seed, next(self.indices))
        self.clients.spawn(self.connection, turn)
        time.sleep(max(0, turn.asked + 1 / TURNS_PER_SECOND - time.monotonic()))
        if turn.kind == "stopped":
            delay = random.Random(turn.token).choice([0, 0.02, 0.5, turn.seconds])
            return [self.start(self.clients.stop, turn, delay)]
        return []

    def stretch(self, n_turns, schedule):
        """Spreads the faults over the turns, so a fleet that is stuck gets no new ones."""
        first, tasks, injections = len(self.history.turns), [], []

        while (made := len(self.history.turns) - first) < n_turns or len(injections) < len(schedule):
            while len(injections) < min(len(schedule), 1 + made * len(schedule) // n_turns):
                fault = schedule[len(injections)]
                injections.append(self.start(self.injector.inject, fault))
                self.report(f"{len(self.history.turns)} turns: {fault.kind} {fault.target} on {fault.host}")
            tasks += self.spawn_next()

        # A fault that is meant for a worker needs one.
        while any(fault.target == "worker" and not fault.start for fault in schedule):
            tasks += self.spawn_next()
        for task in tasks + injections:
            task.result()
        self.settle()

    def is_idle(self):
        time.sleep(0.5)
        nodes = insist(lambda: self.connection.tool("ListNodes"))["nodes"]
        if self.clients.unfinished() or [node["state"] for node in nodes] != ["connected"] * len(NODES):
            return False

        self.history.leftovers = self.testbed.leftovers(insist(self.connection.agents))
        self.history.last_seq = insist(self.connection.last_seq)
        taken = {d.completion["seq"] for d in self.history.deliveries if d.fate != "abandoned"}
        return not self.history.leftovers and len(taken) == self.history.last_seq

    def settle(self):
        wait_until(self.is_idle, 150, "the fleet to be idle")

    def usage(self):
        """The least of a few looks, since a reader's connection comes and goes."""
        looks = []
        for _ in range(5):
            looks.append(self.testbed.usage())
            time.sleep(0.2)
        return {name: min((look[name] for look in looks), key=lambda u: u.descriptors) for name in looks[0]}

    def usage_settling_to(self, before):
        """A connection that a partition has left half open lasts until its timeout."""
        deadline = time.monotonic() + 60
        while True:
            after = self.usage()
            if time.monotonic() > deadline or all(
                after[d].descriptors <= before[d].descriptors for d in after
            ):
                return after

    @contextlib.contextmanager
    def readers(self):
        self.clients.is_done = False
        tasks = [self.start(self.clients.read_by_bus, f"{self.seed} {i}") for i in range(READERS)]
        tasks.append(self.start(self.clients.read_by_command))
        try:
            yield
        finally:
            self.clients.is_done = True
            for task in tasks:
                task.result()

    def run(self, n_turns, n_faults):
        history = self.history
        gentle_turns, gentle_faults = int(n_turns * GENTLE_SHARE), int(n_faults * GENTLE_SHARE / 2)
        rough, gentle = faults.schedule(self.seed, n_faults - gentle_faults, gentle_faults)

        try:
            with self.readers():
                self.stretch(n_turns - gentle_turns, rough)
                self.warm_up()
            before = self.usage()
            with self.readers():
                self.stretch(gentle_turns, gentle)
            history.usage_before, history.usage_after = before, self.usage_settling_to(before)
        except (AssertionError, TimeoutError) as error:
            history.surprises.append(str(error))

        self.threads.shutdown()
        self.connection.close()
        history.launches = self.testbed.launches()
        history.surprises += self.testbed.deaths()
        return history

    def warm_up(self):
        """Daemons open some things on first use, so each node runs a turn before it is measured."""
        for node in NODES:
            turn = make_turn(self.seed, next(self.indices))
            turn.kind, turn.seconds = "short", 0
            self.clients.spawn(self.connection, turn, machine=node)
        self.settle()
