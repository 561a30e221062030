"""`nfltrctl send --wait` finds the turn that gets its message."""

import json

from support.fleet import TIMEOUT, wait_until


def test_send_prints_an_earlier_result_before_its_own(hub):
    agent = hub.spawn("echo first")
    wait_until(lambda: hub.json("show", agent)["completions"])

    lines = hub.ctl("--json", "send", "--wait", agent, "echo second").stdout.splitlines()
    assert [(each["turn"], each["text"]) for each in map(json.loads, lines)] == [
        (1, "first\n"),
        (2, "second\n"),
    ]
    assert hub.wait() == []
    for _ in range(2):
        assert (
            hub.ctl("send", "--wait", "--request-id=r", agent, "-", stdin="echo third").stdout == "third\n"
        )
    assert hub.json("show", agent)["turns"] == 3


def test_send_waits_for_the_turn_that_gets_a_late_message(fleet, hub):
    gate = fleet.gate()
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")
    hub.ctl("send", "--request-id=r", agent, "echo second")

    with hub.popen("send", "--wait", "--request-id=r", agent, "echo second") as send:
        gate.open()
        assert send.communicate(timeout=TIMEOUT)[0].endswith("second\n")


def test_send_says_so_if_a_stop_has_dropped_its_message(fleet, hub):
    agent = hub.spawn(fleet.gate().script)
    hub.await_log(agent, "started")
    hub.ctl("send", "--request-id=r", agent, "echo second")
    hub.ctl("stop", agent)
    assert (
        "Send it again" in hub.ctl("send", "--wait", "--request-id=r", agent, "echo second", status=1).stderr
    )
