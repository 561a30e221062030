"""Monitors and inspection under the real units."""

from support.fleet import wait_until


def test_a_monitor_has_a_scope_and_outlives_restarts_and_a_workspace_can_be_read(operator):
    directory = f"{operator.config}/node.conf.d"
    settings = "AllowMonitors=yes\nAllowInspection=yes\n"
    operator.run(f"mkdir -p {directory} && cat >{directory}/new.conf", stdin=settings)
    operator.systemctl("reload", "nfltr-node")
    wait_until(lambda: operator.json("nodes")["nodes"][0]["allow_monitors"])

    scope = operator.json("monitor", "start", "count", "n=0; while sleep 0.1; do echo $((n += 1)); done")[
        "worker"
    ]
    events = operator.json("wait")["events"]
    assert operator.systemctl("is-active", scope) == "active"
    operator.systemctl("restart", "nfltr-relay", "nfltr-hub", "nfltr-node", "nfltr-launcher")

    agent = operator.start()
    assert operator.run(f"nfltrctl cat {agent} runs").stdout == "run\n"

    operator.json("monitor", "stop", "count")
    while events[-1]["type"] != "end":
        events += operator.json("wait", status=None)["events"]
    assert [each["text"] for each in events[:-1]] == [str(n) for n in range(1, len(events))]
    assert events[-1]["reason"] == "stopped"
    wait_until(lambda: not operator.systemctl("list-units", "--no-legend", scope))
