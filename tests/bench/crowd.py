"""What thousands of connections cost a relay and NATS. It needs no root."""

from bench import nats, report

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
    with nats.servers(10000) as both:
        return {
            name: report.interleave({who: lambda s=s: afresh(s, *crowd) for who, s in both.items()}, ROUNDS)
            for name, crowd in CROWDS.items()
        }


def ratio(rounds):
    return sorted(rounds["Relay"])[ROUNDS // 2] / sorted(rounds["NATS"])[ROUNDS // 2]


def goals(results):
    return [report.Goal("Memory per connection, to NATS", 1 / ratio(next(iter(results.values()))), 2)]


def table(results):
    lines = [
        [name, *(report.spread(each, ".1f") for each in rounds.values()), f"{ratio(rounds):.2f}×"]
        for name, rounds in results.items()
    ]
    return report.markdown(["", "NATS", "Relay", "Ratio"], lines)
