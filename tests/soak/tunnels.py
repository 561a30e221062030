"""Runs sessions through tunnels while breaking daemons and connections, and audits what their ends saw.

It runs the daemons of build/ on loopback, and needs no root. The seed fixes the sessions and the faults, but
not their timing.
"""

import argparse
import contextlib
import hashlib
import itertools
import random
import signal
import socket
import sys
import threading
import time

from soak.report import Report
from soak.streams import NUMBER, Session
from soak.tunnel_audit import RECOVERY_SECONDS, Fault, History, Usage, audit, find_leaks, summary
from support import tunnels
from support.fleet import TIMEOUT, Fleet, wait_until
from support.footprint import MIB, allow_many_descriptors, descriptors, memory
from support.isolation import isolate_network
from support.proxies import Link, reroute
from support.source import BUILD_DIR

CLIENTS_PER_HUB = 8
# The longer one outlasts DeadPeer=fast.
STOP_SECONDS = 0.5, 6
DAEMONS = "relay", "node", "owner", "direct"
FATAL_FAULTS = list(itertools.product(["kill", "restart"], DAEMONS))
OTHER_FAULTS = [("stop", each) for each in DAEMONS] + [("cut", each) for each in ("node", "owner", "direct")]
OTHER_FAULTS += [("cut", "path"), ("freeze", "path")]


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


class TunnelSoak(contextlib.ExitStack):
    """The hub "owner" reaches the node through the relay. The hub "direct" has a path to it as well."""

    def __init__(self, fleet, seed, report=print):
        super().__init__()
        allow_many_descriptors()
        self.fleet, self.dice, self.report, self.history = fleet, random.Random(seed), report, History()
        self.by_number, self.numbers, self.is_over = {}, itertools.count(), threading.Event()

        direct = tunnels.free_port()
        self.proxies = {"path": self.enter_context(contextlib.closing(Link(direct)))}
        fleet.start_relay()
        fleet.hub = fleet.add_owner(DeadPeer="fast", DirectPaths="no")
        self.node = fleet.add_node(
            DeadPeer="fast", DirectListen=direct, DirectAddress=f"127.0.0.1:{self.proxies['path'].port}"
        )
        self.hubs = {"owner": fleet.hub, "direct": fleet.add_hub("direct", DeadPeer="fast")}
        self.daemons = {"relay": fleet.relay["relay"], "node": self.node["node"]}
        self.daemons |= {name: hub["hub"] for name, hub in self.hubs.items()}

    def expose(self, name, serve):
        return tunnels.expose(self.node, name, self.enter_context(tunnels.server(serve)))

    def carry(self, mebibytes):
        """Has that much echoed through the relay. No two mebibytes are alike."""
        sent, received, block = hashlib.sha256(), hashlib.sha256(), bytearray(self.dice.randbytes(MIB))

        def send():
            for number in range(mebibytes):
                NUMBER.pack_into(block, 0, number)
                sent.update(block)
                connection.sendall(block)
            connection.shutdown(socket.SHUT_WR)

        with tunnels.connect(
            tunnels.forward(self.fleet.hub, self.expose("echo", tunnels.echo))
        ) as connection:
            sender = in_thread(send)
            while data := connection.recv(MIB):
                received.update(data)
            sender.join()
        if sent.digest() != received.digest():
            self.history.surprises.append(f"{mebibytes} MiB came back with another SHA-256")

    def serve(self, connection):
        header = connection.recv(NUMBER.size, socket.MSG_WAITALL)
        if session := len(header) == NUMBER.size and self.by_number.pop(NUMBER.unpack(header)[0], None):
            session.server.play(connection, session.client, self.is_over)
        else:
            self.history.surprises.append(f"a session began with {header} and no reset")

    def play(self, hub, session, barrier=None):
        """Returns whether the client has had all of its answer."""
        self.history.sessions.append(session)
        self.by_number[number := next(self.numbers)] = session
        try:
            with tunnels.connect(self.listeners[hub]) as connection:
                connection.sendall(NUMBER.pack(number))
                if barrier:
                    barrier.wait(2 * TIMEOUT)
                session.client.play(connection, session.server, self.is_over)
        except OSError:
            session.client.ended = time.monotonic()
        return session.client.saw_clean_end

    def keep_playing(self, hub, make, seed):
        dice = random.Random(seed)
        while not self.is_over.is_set():
            self.is_over.wait(0.01 if self.play(hub, make(dice)) else 0.2)

    @contextlib.contextmanager
    def load(self, n_clients):
        """Each hub also has one session that reads nothing until the end."""
        self.is_over.clear()
        clients = [
            in_thread(self.keep_playing, hub, make, self.dice.random())
            for hub in self.hubs
            for make in [Session.stuck] + n_clients * [Session.at_random]
        ]
        try:
            yield
        finally:
            self.is_over.set()
        self.join(clients)

    def join(self, threads):
        """The audit names those that hang."""
        deadline = time.monotonic() + 2 * TIMEOUT
        for thread in threads:
            thread.join(deadline - time.monotonic())

    def crowd(self, n):
        """All are open at once, on the link of the stuck one, and end while that is still stuck."""
        with self.load(0):
            barrier = threading.Barrier(n + 1)
            sessions = [Session.of(self.dice, 1 << 17, 1 << 17) for _ in range(n)]
            clients = [in_thread(self.play, "owner", each, barrier) for each in sessions]
            wait_until(
                lambda: all(each.server.began for each in sessions) and self.usage("owner").sessions > n
            )
            barrier.wait()
            self.join(clients)

    def inject(self, kind, target, stop_seconds):
        daemon, start = self.daemons.get(target), time.monotonic()
        if kind == "stop":
            daemon.process.send_signal(signal.SIGSTOP)
            time.sleep(self.dice.choice(stop_seconds))
            daemon.process.send_signal(signal.SIGCONT)
        elif kind in ("kill", "restart"):
            status = daemon.stop(signal.SIGKILL if kind == "kill" else signal.SIGTERM)
            if status != (-signal.SIGKILL if kind == "kill" else 0):
                self.history.surprises.append(f"{target} ended with status {status}")
            daemon.start()
        else:
            getattr(self.proxies[target], kind)()

        healed = time.monotonic()
        self.await_service()
        self.history.faults.append(fault := Fault(kind, target, start, healed, time.monotonic()))
        self.report(f"{kind} {target}: served again after {fault.recovered - healed:.1f} s")

    def await_service(self):
        """On either path: a direct one that keeps failing is tried ever more rarely."""
        wait_until(
            lambda: all(self.play(hub, Session.of(random, 1, 1)) for hub in self.hubs), 4 * RECOVERY_SECONDS
        )

    def usage(self, name):
        daemon = self.daemons[name]
        listings = {} if name == "relay" else daemon.machine.json("tunnels")
        n_sessions = sum(each["sessions"] for listing in listings.values() for each in listing["tunnels"])
        return Usage(descriptors(daemon), n_sessions, memory(daemon, "RssAnon"))

    def measure(self):
        return {name: self.usage(name) for name in self.daemons}

    def settle(self):
        """Connections take a moment to close, and memory to be given back."""
        deadline = time.monotonic() + TIMEOUT / 2
        while True:
            self.history.usage_after = self.measure()
            if not any(find_leaks(self.history)) or time.monotonic() > deadline:
                return
            time.sleep(0.2)

    def run(self, n_faults, n_crowd, stop_seconds=STOP_SECONDS, kinds=OTHER_FAULTS):
        """The faults that end a daemon come first, so that what the others leak is there at the end."""
        address = self.expose("soak", self.serve)
        self.listeners = {name: tunnels.forward(hub, address) for name, hub in self.hubs.items()}
        # Each daemon starts afresh, for the baseline.
        self.daemons["relay"].restart()
        for name in "node", *self.hubs:
            self.proxies[name] = self.enter_context(contextlib.closing(Link(self.fleet.port)))
            reroute(self.daemons[name].machine, self.daemons[name].name, self.proxies[name].port)
        self.await_service()
        wait_until(lambda: "to node, direct" in self.hubs["direct"].ctl("status").stdout)
        self.history.sessions.clear()
        self.history.usage_before = self.measure()

        with self.load(CLIENTS_PER_HUB):
            for faults, n in (FATAL_FAULTS, n_faults // 2), (kinds, n_faults - n_faults // 2):
                for fault in itertools.islice(itertools.cycle(self.dice.sample(faults, len(faults))), n):
                    time.sleep(self.dice.uniform(0.2, 1))
                    self.inject(*fault, stop_seconds)
        self.crowd(n_crowd)
        self.settle()
        return self.history


def main():
    parser = argparse.ArgumentParser(prog="tools/soak tunnels", description=__doc__)
    parser.add_argument("--faults", type=int, default=40, help="(default: %(default)s)")
    parser.add_argument("--crowd", type=int, default=1000, help="sessions at once (default: %(default)s)")
    parser.add_argument("--mib", type=int, default=10240, help="in one session (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    if min(options.faults, options.crowd, options.mib) < 0:
        parser.error("no number can be negative")

    report = Report(options.seed)
    isolate_network()
    fleet = Fleet(BUILD_DIR)
    problems = ["It did not end."]
    try:
        with TunnelSoak(fleet, options.seed, report) as soak:
            soak.carry(options.mib)
            report(f"{options.mib} MiB have gone there and back")
            history = soak.run(options.faults, options.crowd)
            problems = audit(history)
            report.finish(summary(history), problems)
    finally:
        # This prints the daemons' logs.
        with contextlib.redirect_stdout(sys.stderr if problems else None):
            fleet.close()
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
