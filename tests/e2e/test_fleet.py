"""Forgetting nodes, the accounts of a relay, and moving a fleet to another one."""

import shutil
import socket

from support import wire
from support.certificates import openssl
from support.channel import ED25519_PKCS8_PREFIX, Channel, certified
from support.fleet import wait_until, worker_pids
from support.wire import identity_of


def start_new_relay(fleet):
    """Returns it, and an owner's token."""
    listener = socket.create_server(("127.0.0.1", 0))
    relay = fleet.machine("new-relay")
    relay.configure("relay", Address=f"127.0.0.1:{listener.getsockname()[1]}")
    relay.start("relay", listener)
    return relay, relay.ctl("relay", "init").stdout


def accounts(relay):
    listed = relay.json("relay", "accounts")["accounts"]
    return {each["account"]: (each["sessions"], each["machines"]) for each in listed}


def kill_node(node, *hubs):
    node["node"].kill()
    for hub in hubs:
        hub.await_node(node.directory.name, "unreachable")


def test_a_forgotten_node_is_gone_from_every_hub_and_the_relay_until_it_joins_again(fleet, hub, node):
    second, _ = fleet.add_hub("second"), fleet.add_node("witness")
    second.await_node("node")
    agents = {each: each.spawn(fleet.gate().script, "--machine", "node") for each in (hub, second)}
    for each, agent in agents.items():
        each.await_log(agent, "started")
    assert "node is connected" in hub.ctl("forget", "node", status=2).stderr

    kill_node(node, hub, second)
    wait_until(lambda: accounts(fleet.relay) == {"default": (3, 4)})
    assert hub.json("forget", "node") == {"forgotten": ["node"], "revoked": True}
    for each, agent in agents.items():
        assert each.wait(agent)[0]["reason"] == "node_lost"
        assert set(each.nodes()) == {"witness"}
    wait_until(lambda: accounts(fleet.relay) == {"default": (3, 3)})

    key = identity_of(node["node"]).private_key
    node["node"].start()
    wait_until(lambda: "Join again with a new token" in node.ctl("status").stdout)
    node.ctl("node", "join", "--name", "node", hub.ctl("invite", "--uses=2").stdout)
    assert identity_of(node["node"]).private_key != key
    assert hub.run("true", "--machine", "node")["state"] == "completed"
    wait_until(lambda: not worker_pids(node.directory))


def test_only_nodes_that_have_been_gone_long_enough_are_forgotten(fleet, hub, node):
    old, _ = fleet.add_node("old"), fleet.add_node("alive")
    hub.configure("hub", LostAfterSec=3)
    hub["hub"].restart()
    for each in node, old:
        each["node"].kill()
    wait_until(lambda: all(hub.nodes()[name].get("gone_since") for name in ("node", "old")))

    hub["hub"].stop()
    hub.configure("hub")
    wire.query(
        hub["hub"].state,
        "UPDATE nodes SET gone_since = gone_since - 3 * 86400000000 WHERE name = 'old'",
        name="hub",
    )
    hub["hub"].start()
    hub.await_node("alive")

    assert "unreachable since 3d" in hub.ctl("nodes").stdout
    assert "needs a unit" in hub.ctl("forget", "--gone-for", "7", status=2).stderr
    assert hub.json("forget", "--gone-for", "2d")["forgotten"] == ["old"]
    assert hub.json("forget", "--gone-for", "0")["forgotten"] == ["node"]
    assert set(hub.nodes()) == {"alive"}


def test_a_second_hub_forgets_a_node_for_itself_alone(fleet, hub, node):
    second, gate = fleet.add_hub("second"), fleet.gate()
    agent = second.spawn(gate.script)
    second.await_log(agent, "started")
    kill_node(node, second)

    wait_until(lambda: second.ctl("forget", "node", status=None).returncode == 0)
    assert second.wait(agent)[0]["reason"] == "node_lost"
    assert (set(second.nodes()), set(hub.nodes())) == (set(), {"node"})

    node["node"].start()
    assert second.run("true")["machine"] == "node"
    wait_until(lambda: not worker_pids(node.directory))
    assert gate.runs() == 1


def queue_a_turn_and_back_up(fleet, hub, node):
    """Returns the agent, its open gate, and a copy of the hub's state in which its turn still waits."""
    gate, backup = fleet.gate(), fleet.directory / "backup"
    gate.open()
    node.ctl("node", "drain")
    hub.await_node("node", "draining")
    agent = hub.spawn(gate.script, "--timeout", "10m")
    hub["hub"].stop()
    shutil.copytree(hub["hub"].state, backup)
    hub["hub"].start()
    hub.await_node("node", "draining")
    return agent, gate, backup


def restore(hub, backup):
    hub["hub"].stop()
    shutil.rmtree(hub["hub"].state)
    backup.rename(hub["hub"].state)
    hub["hub"].start()


def test_forgetting_a_node_does_not_free_a_doubtful_turn_to_run_again(fleet, hub, node):
    agent, gate, backup = queue_a_turn_and_back_up(fleet, hub, node)
    node.ctl("node", "resume")
    assert hub.wait(agent)[0]["text"] == "done\n"
    node["node"].stop()
    # Without a stamp, nothing else gives the old copy away.
    hub["hub"].stop()
    fleet.relay["relay"].stop()
    wire.query(fleet.relay["relay"].state, "UPDATE machines SET stamp = ''")
    fleet.relay["relay"].start()
    restore(hub, backup)

    wait_until(lambda: hub.ctl("forget", "node", status=None).returncode == 0)
    wait_until(lambda: hub.json("status")["hub"]["connected"])
    fleet.add_node("other")
    assert hub.run("true")["machine"] == "other"
    assert gate.runs() == 1


def test_a_restored_owner_that_flees_a_lost_relay_does_not_run_a_doubtful_turn_again(fleet, hub, node):
    agent, gate, backup = queue_a_turn_and_back_up(fleet, hub, node)
    fleet.add_node("unknown-to-the-backup")
    assert hub.wait(agent)[0]["text"] == "done\n"
    fleet.relay["relay"].stop()
    restore(hub, backup)

    node.ctl("node", "join", hub.ctl("hub", "move", start_new_relay(fleet)[1]).stdout)
    node.ctl("node", "resume")
    assert hub.run("true")["machine"] == "node"
    assert gate.runs() == 1


def test_removing_an_account_leaves_the_others_alone(fleet, hub, node):
    neighbour = fleet.add_owner("neighbour", "other")
    theirs = fleet.start_node("theirs")
    token = neighbour.ctl("invite", "--uses=2").stdout
    theirs.ctl("node", "join", "--name", "node", token)
    assert accounts(fleet.relay) == {"default": (2, 2), "other": (2, 2)}
    gate = fleet.gate()
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")

    fleet.relay.ctl("relay", "remove", "other")
    wait_until(lambda: "removed this account" in theirs.ctl("status").stdout)
    assert accounts(fleet.relay) == {"default": (2, 2)}
    assert "default/node has disconnected" not in fleet.relay["relay"].log()
    assert "not from this relay" in fleet.start_node("late").ctl("node", "join", token, status=3).stderr
    assert "No account is named other" in fleet.relay.ctl("relay", "remove", "other", status=3).stderr

    fleet.relay["relay"].restart()
    gate.open()
    assert hub.wait(agent)[0]["text"] == "done\n"
    assert accounts(fleet.relay) == {"default": (2, 2)}


def test_a_fleet_follows_its_owner_to_another_relay_and_keeps_its_keys_and_agents(fleet, hub, node):
    second, off, gate = fleet.add_hub("second"), fleet.add_node("off"), fleet.gate()
    old_token = hub.ctl("invite", "--uses=2").stdout
    second.await_node("node")
    off["node"].stop()
    agent = hub.spawn(gate.script, "--machine", "node")
    hub.await_log(agent, "started")
    daemons = hub["hub"], second["hub"], node["node"], off["node"]
    before = [identity_of(each) for each in daemons]

    relay, owner_token = start_new_relay(fleet)
    token = hub.ctl("hub", "move", "-", stdin=owner_token).stdout
    assert hub.ctl("hub", "move", owner_token).stdout == token
    wait_until(lambda: accounts(relay) == {"default": (3, 3)})
    fleet.relay["relay"].stop()
    gate.open()
    assert (hub.wait(agent)[0]["text"], gate.runs()) == ("done\n", 1)

    off["node"].start()
    assert off.json("node", "join", token) == {"name": "off"}
    assert node.json("node", "join", old_token) == {"name": "node"}
    assert second.run("true", "--machine", "off")["state"] == "completed"
    assert "is not one" in fleet.start_node("stranger").ctl("node", "join", token, status=2).stderr

    for old, new in zip(before, map(identity_of, daemons)):
        assert old.private_key == new.private_key
        assert old.relay_key != new.relay_key and old.relay != new.relay


def test_the_new_relay_gets_a_stamp_before_any_turn_needs_one(fleet, client):
    relay, owner_token = start_new_relay(fleet)
    fleet.hub.ctl("hub", "move", owner_token)

    fleet.relay, fleet.port = relay, wire.parse_token(owner_token).relay.port
    owner = client(identity_of(fleet.hub["hub"]).relay_key)
    wait_until(lambda: owner.call("Identify").stamp)


def test_only_the_fleet_key_moves_a_node(fleet, hub, node, client):
    second = fleet.add_hub("second")["hub"]
    second.stop()
    identity, owner = identity_of(second), identity_of(hub["hub"])
    token = wire.parse_token(hub.ctl("invite", "--uses=2").stdout)
    token.kind, token.relay_serial, token.relay.port = wire.trust_pb.TOKEN_KIND_MOVE, 1, 1
    text = wire.format_token(token)
    (fleet.directory / "text").write_bytes(b"nfltr move v1\0" + text.encode())

    def is_followed(key):
        (fleet.directory / "key").write_bytes(ED25519_PKCS8_PREFIX + key)
        files = "-inkey", fleet.directory / "key", "-in", fleet.directory / "text"
        signature = openssl("pkeyutl", "-sign", "-rawin", "-keyform", "DER", *files)
        channel = Channel(client(identity.relay_key).dial("node"), certified(identity))
        channel.send({"move": {"token": text, "signature": signature}}, {"heartbeat": {}})
        while not channel.receive().HasField("heartbeat"):
            pass
        return node.json("status")["node"]["joining"]

    assert not is_followed(identity.private_key)
    assert is_followed(owner.fleet_private_key)
    # It leaves only once the owner has admitted it at the other relay.
    assert hub.run("true")["machine"] == "node"


def test_a_lost_relay_is_replaced_without_letting_a_revoked_node_back(fleet, hub, node):
    revoked = fleet.add_node("revoked")
    fleet.relay["relay"].stop()
    wait_until(lambda: "Not connected" in hub["hub"].log())
    hub.ctl("revoke", "revoked")
    relay, owner_token = start_new_relay(fleet)
    token = hub.ctl("hub", "move", owner_token).stdout

    assert "has been revoked" in revoked.ctl("node", "join", token, status=3).stderr
    node.ctl("node", "join", hub.ctl("invite", "--uses=1").stdout)
    assert hub.json("invitations")["invitations"][0]["used"] == 0
    assert hub.run("true")["machine"] == "node"
    assert accounts(relay) == {"default": (2, 2)}


def test_a_move_that_fails_leaves_the_fleet_where_it_is(fleet, hub, node):
    relay, owner_token = start_new_relay(fleet)
    fleet.start_hub("quicker").ctl("hub", "join", owner_token)

    assert "The token is spent" in hub.ctl("hub", "move", owner_token, status=3).stderr
    assert "relay init" in hub.ctl("hub", "move", hub.ctl("invite", "x").stdout, status=2).stderr
    assert (
        "Only the fleet's owner" in fleet.add_hub("second").ctl("hub", "move", owner_token, status=3).stderr
    )
    assert hub.run("true")["machine"] == "node"
