"""`nfltrctl metrics` is valid, names nobody, and each number follows what happens."""

import re
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import http2
from support.fleet import up, wait_until
from support.source import manual


def scrape(machine):
    """Maps a name, less nfltr_ and with any label's value after a colon, to its number."""
    families = list(text_string_to_metric_families(machine.ctl("metrics").stdout))
    assert len({family.name for family in families}) == len(families)
    assert all(family.documentation and family.type != "unknown" for family in families)
    return {
        ":".join([sample.name.removeprefix("nfltr_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def reaches(machine, expected):
    try:
        wait_until(lambda: expected.items() <= scrape(machine).items())
    except AssertionError:
        pytest.fail(f"wanted {expected}, but got {scrape(machine)}")


def test_numbers_follow_turns_and_add_no_series(fleet):
    hub, node, gate = fleet.hub, fleet.add_node(MaxAgents=1), fleet.gate()
    reaches(hub, {"hub_up": 1, "hub_relay_connected": 1, "hub_nodes:connected": 1, "hub_free_slots": 1})
    before = {**scrape(hub), **scrape(node), **scrape(fleet.relay)}

    hub.await_log(hub.spawn(gate.script), "started")
    hub.spawn("exit 1", "--hub-id", "other")
    hub.ctl("stop", hub.spawn("true"))
    reaches(hub, {"hub_turns_running": 1, "hub_turns_queued": 1, "hub_free_slots": 0})
    reaches(node, {"node_agents_running": 1, "node_agents_max": 1, "node_launches_total": 1})
    wait_until(lambda: scrape(hub)["hub_oldest_queued_turn_age_seconds"] >= 1)

    gate.open()
    ended = {f"hub_turns_ended_total:{state}": 1 for state in ("completed", "failed", "cancelled")}
    reaches(hub, {**ended, "hub_turn_duration_seconds_count": 3, "hub_oldest_queued_turn_age_seconds": 0})
    unread = scrape(hub)["hub_completions_unread"]
    (failure,) = hub.wait("--hub-id", "other")
    reaches(hub, {f"hub_turn_failures_total:{failure['reason']}": 1, "hub_completions_unread": unread - 1})

    after = {**scrape(hub), **scrape(node), **scrape(fleet.relay)}
    assert after.keys() == before.keys()
    assert after["hub_turn_duration_seconds_sum"] >= 2
    assert after["hub_turn_duration_seconds_bucket:0.5"] <= 1
    assert after["hub_turn_duration_seconds_bucket:7200"] == 3
    for name in (
        "hub_commit_duration_seconds_count",
        "node_commit_duration_seconds_sum",
        "relay_forwarded_bytes_total",
    ):
        assert after[name] > before[name]


def test_numbers_follow_machines_that_come_and_go(fleet):
    hub, gate = fleet.hub, fleet.gate()
    node = fleet.add_node(Harness=["shell", "claude-code"], ClaudePath="/nowhere")
    reaches(node, {"node_harnesses_broken": 1, "node_draining": 0, "node_relay_sessions_lost_total": 0})
    reaches(fleet.relay, {"relay_machines": 2, "relay_sessions": 2, "relay_connections": 2})

    hub.await_log(hub.spawn(gate.script), "started")
    fleet.relay["relay"].stop()
    gate.open()
    reaches(node, {"node_relay_connected": 0, "node_relay_sessions_lost_total": 1, "node_outcomes_held": 1})
    reaches(hub, {"hub_relay_connected": 0, "hub_relay_sessions_lost_total": 1, "hub_nodes:unreachable": 1})
    fleet.relay["relay"].start()
    reaches(node, {"node_relay_connected": 1, "node_outcomes_held": 0})

    node.ctl("node", "drain")
    reaches(node, {"node_draining": 1})
    reaches(hub, {"hub_nodes:draining": 1})
    node["node"].stop()
    reaches(hub, {"hub_nodes:away": 1})
    for each in node["node"].sockets:
        each.close()
    assert scrape(node) == {"node_up": 0}


def test_relay_counts_strangers_wrong_keys_and_limits(fleet):
    accepted = scrape(fleet.relay)["relay_connections_accepted_total"]
    with socket.create_connection(("127.0.0.1", fleet.port)):
        reaches(fleet.relay, {"relay_strangers": 1, "relay_connections_accepted_total": accepted + 1})

    stranger = http2.RawClient(fleet.port, bytes(32))
    stranger.send(*(stranger.call("Connect") for _ in range(65)))
    reaches(fleet.relay, {"relay_unknown_keys_total": 65, "relay_limit_hits_total": 1, "relay_strangers": 0})
    stranger.close()


def test_one_machine_reports_all_its_daemons_and_the_manual_names_each_metric(bare_fleet):
    machine = bare_fleet.machine("all")
    assert "Nothing is set up" in machine.ctl("metrics", status=5).stderr
    with up(machine, "--harness", "shell", "--allow-all-tools"):
        reaches(machine, {"hub_up": 1, "node_up": 1, "relay_up": 1, "relay_commit_failures_total": 0})
        names = re.findall(r"# TYPE nfltr_[a-z]+_(\w+)", machine.ctl("metrics").stdout)
    assert set(names) == set(re.findall(r"^\| [\w, ]+ \| `(\w+)", manual("metrics.md"), re.MULTILINE))
