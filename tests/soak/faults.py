"""Which faults a seed stands for, and how each is done."""

import contextlib
import os
import random
import signal
import threading
import time
from pathlib import Path

from soak.history import LOST_AFTER, Fault
from soak.testbed import DAEMONS, NODES, SCOPES
from support.fleet import wait_until

ACT_LENGTH = 25
# Kind and target, with a weight. A host is a node unless the target says otherwise.
GENTLE = {
    ("kill", "worker"): 4,
    ("freeze", "worker"): 2,
    ("freeze", "node"): 1,
    ("freeze", "launcher"): 1,
    ("partition", "link"): 1,
    ("deafen", "link"): 1,
    ("mute", "link"): 1,
}
ON_NODES = {
    **GENTLE,
    ("kill", "node"): 4,
    ("kill", "launcher"): 3,
    ("restart", "node"): 2,
    ("drain", "node"): 1,
    ("abort", "node"): 1,
    ("crash", "host"): 1,
    ("reboot", "host"): 1,
    ("reinstall", "host"): 1,
}
LINK_FAULTS = ["partition", "deafen", "mute"]
ON_THE_WAY = [
    *(("kill", host, host) for host in ("hub", "relay") * 4),
    *((kind, host, host) for host in ("hub", "relay") for kind in ("freeze", "restart")),
    *((kind, host, "host") for host in ("hub", "relay") for kind in ("crash", "reboot", "reinstall")),
    *((kind, "hub", "link") for kind in LINK_FAULTS),
]
# Each outlasts LostAfterSec=. None stands for a node.
LONG = [
    *((kind, None, "link") for kind in LINK_FAULTS),
    ("freeze", None, "node"),
    ("freeze", None, "worker"),
    ("crash", None, "host"),
    ("partition", "hub", "link"),
    ("freeze", "hub", "hub"),
    ("freeze", "relay", "relay"),
]


def deck(rng, cards):
    """Deals every card before it repeats one, so that a short run has variety too."""
    while True:
        yield from rng.sample(cards, len(cards))


def weighted(weights):
    return [(kind, None, target) for (kind, target), weight in weights.items() for _ in range(weight)]


def schedule(seed, n_rough, n_gentle):
    """Returns two lists of faults. The second ends no daemon, since that would hide its leaks.

    A hub that reconnects counts a node's silence anew. So acts that break the hub and the relay take
    turns with acts that spare them and begin with a long fault.
    """
    rng = random.Random(seed)
    on_nodes, gentle = deck(rng, weighted(ON_NODES)), deck(rng, weighted(GENTLE))
    on_the_way, long = deck(rng, ON_THE_WAY), deck(rng, LONG)

    def make(card, shortest=0.2, longest=4):
        kind, host, target = card
        lasts = kind in ("freeze", "crash", "drain", "abort", *LINK_FAULTS)
        return Fault(
            kind, host or rng.choice(NODES), target, round(rng.uniform(shortest, longest), 1) * lasts
        )

    def make_rough(position):
        act, step = divmod(position, ACT_LENGTH)
        if act % 2 == 0:
            return make(next(on_the_way if step % 2 else on_nodes))
        return make(next(long), LOST_AFTER + 2, LOST_AFTER + 30) if step == 0 else make(next(on_nodes))

    def make_gentle(position):
        if position % (2 * ACT_LENGTH) == 0:
            return make(("partition", None, "link"), LOST_AFTER + 2, LOST_AFTER + 4)
        return make(next(gentle))

    return [make_rough(i) for i in range(n_rough)], [make_gentle(i) for i in range(n_gentle)]


def send(process, number):
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(process, number)


class Injector:
    def __init__(self, testbed, history):
        self.testbed, self.history = testbed, history
        # One operator for each host: nobody reboots it in the middle of an installation.
        self.operators = {name: threading.Lock() for name in DAEMONS}

    def inject(self, fault):
        host = self.testbed.hosts[fault.host]
        if fault.target == "link":
            return self.cut(fault, host)
        if fault.kind in ("kill", "freeze"):
            return self.signal(fault, host)

        with self.operators[fault.host], self.recorded(fault):
            if fault.kind == "crash":
                host.crash()
                time.sleep(fault.seconds)
                host.boot()
            elif fault.kind == "reboot":
                host.reboot()
            elif fault.kind == "reinstall":
                host.install()
            elif fault.kind in ("drain", "abort"):
                host.wait_until(["nfltrctl", "node", fault.kind], timeout=120)
                time.sleep(fault.seconds)
                host.wait_until("nfltrctl node resume", timeout=120)
            else:
                # It fails if another fault kills the daemon as it starts.
                host.run(["systemctl", "restart", f"nfltr-{fault.target}"], timeout=120, check=False)

    @contextlib.contextmanager
    def recorded(self, fault):
        fault.start = time.monotonic()
        yield
        fault.end = time.monotonic()
        self.history.faults.append(fault)

    def cut(self, fault, host):
        with self.recorded(fault), contextlib.ExitStack() as cuts:
            if fault.kind != "mute":
                cuts.enter_context(host.deaf_to(self.testbed.relay))
            if fault.kind != "deafen":
                cuts.enter_context(self.testbed.relay.deaf_to(host))
            time.sleep(fault.seconds)

    def find(self, fault, host):
        """Returns a pidfd. Any node's worker will do, since the hub decides where they run."""
        is_worker = fault.target == "worker"
        program = "nfltr-agent" if is_worker else f"nfltr-{fault.target}"

        for candidate in [host, *self.testbed.nodes] if is_worker else [host]:
            for unit, pids in candidate.units(SCOPES if is_worker else f"{program}.service").items():
                for pid in pids:
                    with contextlib.suppress(OSError):
                        if Path(f"/proc/{pid}/comm").read_text().strip() == program:
                            fault.host, fault.agent = (
                                candidate.name,
                                unit.split("-")[2] if is_worker else None,
                            )
                            return os.pidfd_open(int(pid))
        time.sleep(0.2)
        return None

    def signal(self, fault, host):
        process = wait_until(lambda: self.find(fault, host), 300, f"the target of {fault}")
        with self.recorded(fault):
            send(process, signal.SIGKILL if fault.kind == "kill" else signal.SIGSTOP)
            # A worker that is frozen for long stays so: the node has to notice.
            if fault.kind == "freeze" and not (fault.agent and fault.seconds > LOST_AFTER):
                time.sleep(fault.seconds)
                send(process, signal.SIGCONT)
        os.close(process)
