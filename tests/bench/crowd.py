"""What thousands of connections cost a relay and NATS. It needs no root."""

from functools import partial

from bench import report, routers

ROUNDS = 3
# Mode, pairs and figure.
CROWDS = {
    "KiB per used connection, at 5,000": ("hold", 2500, "kib"),
    "The same at 10,000": ("hold", 5000, "kib"),
    "Seconds for 10,000 machines to connect": ("arrive", 10000, "seconds"),
}


def afresh(server, mode, pairs, figure):
    server.daemon.kill()
    server.daemon.start()
    server.route("ask", 1, 256, seconds=0.01)
    return server.hold(mode, pairs)[figure]


def measure():
    with routers.servers(10000) as servers:
        return {
            name: report.interleave(
                {who: partial(afresh, each, *crowd) for who, each in servers.items()}, ROUNDS
            )
            for name, crowd in CROWDS.items()
        }


def ratios(results):
    return {
        (name, peer): report.Ratio.of(rounds["Relay"], rounds[peer])
        for name, rounds in results.items()
        for peer in rounds
        if peer != "Relay"
    }


def goals(results):
    for (name, peer), ratio in ratios(results).items():
        if name == next(iter(CROWDS)):
            yield report.Goal(f"Memory per connection, to {peer}", 1 / ratio.median, 2)


def table(results):
    *peers, _ = next(iter(results.values()))
    lines = [
        [name, *(report.spread(each, ".1f") for each in rounds.values())]
        + [f"{ratios(results)[name, peer]}" for peer in peers]
        for name, rounds in results.items()
    ]
    return report.markdown(["", *peers, "Relay", *(f"To {peer}" for peer in peers)], lines)
