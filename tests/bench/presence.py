"""What presence costs a relay that has 10,000 machines connected. It needs no root."""

import contextlib

from bench import report
from bench.local import cpu_seconds, relay
from support import http2, wire
from support.plain import Curl

MACHINES, PER_CONNECTION, CALLS = 10_000, 100, 10
LABELS = {"zone": "eu-west", "gpu": "a100", "os": "debian"}


def connect(raw, keys):
    hello = {"version": 1, "instance_id": "f" * 32, "labels": wire.label_list(LABELS)}
    for raw.key in keys:
        raw.send(raw.call("Connect"), http2.message(raw.stream, wire.relay_pb.SessionRequest(hello=hello)))
    raw.expect(http2.DATA, raw.stream)


def measure():
    """Gives the relay's CPU time for each call in each round, in ms."""
    with relay() as fleet, contextlib.ExitStack() as stack:
        daemon = fleet.relay["relay"]
        fleet.hub["hub"].stop()
        keys = wire.enrol(daemon, "default", MACHINES)
        grpc, curl = wire.Client(fleet, keys[0]), Curl.with_key_file(fleet.key_file)

        for first in range(0, MACHINES, PER_CONNECTION):
            if first == MACHINES - 1000:
                cursor = grpc.call("List").cursor
            raw = stack.enter_context(contextlib.closing(http2.RawClient(fleet.port)))
            connect(raw, keys[first:][:PER_CONNECTION])

        def one_round(count, expected):
            before = cpu_seconds(daemon.process)
            assert all(count() == expected for _ in range(CALLS))
            return (cpu_seconds(daemon.process) - before) / CALLS * 1e3

        def cost(*call):
            return [one_round(*call) for _ in range(report.ROUNDS)]

        nobody = wire.label_list({"gpu": "none"})
        return {
            "`List`": cost(lambda: len(grpc.call("List").peers), MACHINES),
            "`List` by curl, with its handshake": cost(
                lambda: len(curl("/v1/presence").json()["peers"]), MACHINES
            ),
            "`List` with a filter that none passes": cost(
                lambda: len(grpc.call("List", labels=nobody).peers), 0
            ),
            "`Watch` that gives 256 events": cost(
                lambda: len(grpc.call("Watch", cursor=cursor).events), 256
            ),
        }


def table(results):
    heading = [f"With {MACHINES:,} machines of {len(LABELS)} labels", "Relay's CPU, ms"]
    return report.markdown(heading, [(name, report.spread(cost, ".1f")) for name, cost in results.items()])
