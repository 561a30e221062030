"""Neither the relay nor a single machine is trusted with more than its role.

A dishonest relay is the real one with its store rewritten: it then believes, and routes, whatever we like.
"""

import hmac
import os
import shutil
import signal
import textwrap

import pytest

from support import wire
from support.certificates import openssl
from support.channel import Channel, HungUp, certified, self_signed
from support.fleet import wait_until, worker_pids
from support.traces import traces
from support.wire import hkdf, identity_of, parse_token, sha256, ticket_of


def corrupt_relay(fleet, statement, *values):
    fleet.relay["relay"].stop()
    assert wire.query(fleet.relay["relay"].state, statement + " RETURNING name", *values)
    fleet.relay["relay"].start()


def impersonate(fleet, client, name):
    """Makes the relay give a machine's calls to a client of ours."""
    impostor_key = os.urandom(32)
    corrupt_relay(fleet, "UPDATE machines SET key_hash = ? WHERE name = ?", sha256(impostor_key), name)
    impostor = client(impostor_key)
    impostor.connect()
    return impostor


def revoke_behind_the_relay(fleet, name):
    """Revokes a machine, then restores the relay to the time before."""
    relay, backup = fleet.relay["relay"], fleet.directory / "backup"
    shutil.copytree(relay.state, backup)
    assert fleet.hub.json("revoke", name) == {"relay_confirmed": True}
    relay.stop()
    shutil.rmtree(relay.state)
    backup.rename(relay.state)
    relay.start()


def await_connections(fleet, name, count):
    wait_until(lambda: fleet.relay["relay"].log().count(f"default/{name} has connected") >= count)


def launch(channel, script):
    """Does what a hub does to start a turn. Returns the first answer."""
    turn = {"turn_id": os.urandom(16).hex(), "agent_id": "a" + "1" * 12, "hub_id": "cli", "number": 1}
    dispatch = {"turn": turn, "attempt": 1, "flavor": "shell", "task": {"prompt": script.encode()}}
    channel.send({"reconcile": {}}, {"dispatch": dispatch})
    return channel.receive()


def test_the_relay_never_holds_a_prompt_or_an_answer(fleet, hub, node, client):
    relay, (asked, answered, control) = fleet.relay["relay"], (os.urandom(16).hex() for _ in range(3))
    (fleet.shared / "answer").write_text(answered * 2000)
    gate = fleet.gate()

    agent = hub.spawn(f"# {asked * 2000}\n{gate.script}; cat {fleet.shared}/answer")
    hub.await_log(agent, "started")
    assert traces(relay, asked.encode()) == set()
    gate.open()
    assert answered in hub.wait(agent)[0]["text"]
    assert traces(relay, asked.encode()) == traces(relay, answered.encode()) == set()

    # The search works: it finds the same markers at the hub, and at the relay what does pass in the clear.
    assert "files" in traces(hub["hub"], asked.encode()) & traces(hub["hub"], answered.encode())
    assert traces(relay, b"owner") == {"memory", "files", "log"}
    node["node"].stop()
    callee = client(identity_of(node["node"]).relay_key)
    hub["hub"].stop()
    callee.connect()
    caller = client(identity_of(hub["hub"]).relay_key).dial("node")
    caller.send(data=control.encode() * 2000)
    assert callee.accept().read(64000) == control.encode() * 2000
    assert traces(relay, control.encode()) == {"memory"}


@pytest.mark.parametrize("key", ["its own", "another node's"])
def test_a_hub_refuses_a_relay_that_swaps_a_nodes_key(fleet, hub, node, client, key):
    pem = self_signed("node", "node")
    if key == "another node's":
        pem = certified(identity_of(fleet.add_node("other")["node"]))
    impostor = impersonate(fleet, client, "node")

    with pytest.raises(HungUp):
        Channel(impostor.accept(), pem, answers=True)
    wait_until(lambda: "not certified as this fleet's node node" in hub["hub"].log())
    assert hub.nodes()["node"]["state"] != "connected"

    # Only the key was wrong.
    genuine = Channel(impostor.accept(), certified(identity_of(node["node"])), answers=True)
    assert genuine.receive().WhichOneof("kind") == "reconcile"


@pytest.mark.parametrize("key", ["its own", "a second hub's"])
def test_a_joiner_refuses_a_relay_that_swaps_the_owners_key(fleet, client, key):
    pem = self_signed("owner", "owner")
    if key == "a second hub's":
        pem = certified(identity_of(fleet.add_hub("second")["hub"]))
    token, node = fleet.hub.ctl("invite", "node").stdout, fleet.start_node("node")
    impostor = impersonate(fleet, client, "owner")

    with node.popen("node", "join", token) as joining:
        with pytest.raises(HungUp):
            Channel(impostor.accept(), pem, answers=True)
        assert "The relay may be swapping keys" in joining.communicate(timeout=30)[1]
    assert joining.returncode == 3
    assert not (node["node"].state / "identity").exists()


def test_the_ticket_is_not_enough_to_enrol(fleet, client):
    token = parse_token(fleet.hub.ctl("invite", "node").stdout)
    ticket, secret = ticket_of(token), hkdf(token.secret, b"nfltr enrolment secret v1")
    joiner, pem = client(), self_signed("owner", "owner")
    joiner.redeem(ticket)

    def enrol(key, pem, binding=None):
        channel = Channel(joiner.dial("owner"), pem)
        proof = hmac.digest(key, binding or channel.binding(), "sha256")
        channel.send({"enrol": {"ticket_hash": sha256(ticket), "proof": proof}})
        return channel.receive()

    for guess in ticket, sha256(ticket), hkdf(ticket, b"nfltr enrolment secret v1"):
        assert enrol(guess, pem).failure.code == "TOKEN_REFUSED"
    # Nor is a true proof from another handshake.
    assert enrol(secret, pem, Channel(joiner.dial("owner"), pem).binding()).failure.code == "TOKEN_REFUSED"

    # The invitation fixes name and role, whatever the joiner claims, and serves one key.
    certificate = enrol(secret, pem).certificate
    subject = openssl(
        "x509", "-inform", "DER", "-noout", "-subject", "-nameopt", "RFC2253", stdin=certificate
    )
    assert subject == b"subject=CN=node,OU=node\n"
    assert enrol(secret, self_signed("node", "node")).failure.code == "TOKEN_REFUSED"


def test_a_revoked_node_is_shut_out_and_its_name_is_free(fleet, hub, node):
    agent = hub.spawn(fleet.gate().script)
    hub.await_log(agent, "started")

    hub.ctl("revoke", "node")
    (completion,) = hub.wait(agent)
    assert (completion["state"], completion["reason"]) == ("failed", "node_lost")
    assert "was revoked" in completion["error"]
    wait_until(lambda: "The owner has revoked this machine. Join again" in node["node"].log())
    node["node"].restart()
    wait_until(lambda: "The relay does not know this key" in node["node"].log())

    node.ctl("node", "join", hub.ctl("invite", "node").stdout)
    hub.await_node("node")
    assert hub.run("echo back")["text"] == "back\n"
    wait_until(lambda: not worker_pids(node.directory))


def test_a_revocation_holds_when_the_relay_forgets_it(fleet, hub, node):
    second = fleet.add_hub("second")
    second.await_node("node")
    # The second hub learns of the revocation only from a node that it shares with the owner.
    fleet.add_node("witness")
    revoke_behind_the_relay(fleet, "node")
    wait_until(lambda: identity_of(second["hub"]).revocations.revocations)

    for each in hub, second:
        each["hub"].stop()
        each["hub"].log_path.write_text("")
        each["hub"].start()
    node["node"].restart()

    for each in hub, second:
        wait_until(lambda: "The key of node has been revoked" in each["hub"].log())
        assert "Reached the node node" not in each["hub"].log()
        assert each.run("true")["machine"] == "witness"


def test_a_revocation_made_while_the_relay_is_down_reaches_it_later(fleet, hub, node):
    fleet.relay["relay"].stop()
    wait_until(lambda: "Not connected" in hub["hub"].log())
    assert hub.json("revoke", "node") == {"relay_confirmed": False}

    hub["hub"].kill()
    fleet.relay["relay"].start()
    hub["hub"].start()
    wait_until(lambda: "Join again with a new token" in node["node"].log())


def test_revoking_a_hub_stops_its_agents_and_no_others(fleet, hub, node):
    second, gate = fleet.add_hub("second"), fleet.gate()
    second.await_log(second.spawn(fleet.gate("never").script), "started")
    (doomed,) = worker_pids(node.directory)
    kept = hub.spawn(gate.script)
    hub.await_log(kept, "started")

    hub.ctl("revoke", "second")
    wait_until(lambda: doomed not in worker_pids(node.directory))
    gate.open()
    assert hub.wait(kept)[0]["text"] == "done\n"


def test_a_relay_cannot_hide_a_revoked_hub_from_a_new_node(fleet, client):
    second = fleet.add_hub("second")["hub"]
    second.stop()
    token = fleet.hub.ctl("invite", "node").stdout
    revoke_behind_the_relay(fleet, "second")
    await_connections(fleet, "owner", 2)

    # Listed as a second owner, the node is announced to no hub, so it meets none after its enrolment.
    corrupt_relay(fleet, "UPDATE invitations SET role = 'owner'")
    await_connections(fleet, "owner", 3)
    fleet.start_node("node").ctl("node", "join", token)

    identity = identity_of(second)
    answer = launch(Channel(client(identity.relay_key).dial("node"), certified(identity)), "true")
    assert (answer.failure.code, answer.failure.message) == (
        "peer_untrusted",
        "The key of second has been revoked.",
    )


def test_only_a_hub_of_the_fleet_can_launch_work_whatever_the_relay_lets_through(fleet, hub, node, client):
    stolen = fleet.add_node("stolen")["node"]
    foreign = certified(identity_of(fleet.add_owner("neighbour", "neighbour")["hub"]))
    stolen.stop()
    identity, runs = identity_of(stolen), fleet.shared / "runs"
    assert client(identity.relay_key).dial("node").ending()[1] == "AGENT_OFFLINE"

    hub["hub"].stop()
    corrupt_relay(fleet, "UPDATE machines SET role = 'hub' WHERE name = 'stolen'")
    thief = client(identity.relay_key)
    thief.connect().expect("arrived")
    for pem in certified(identity), self_signed("owner", "owner"), foreign:
        assert launch(Channel(thief.dial("node"), pem), f"echo no >>{runs}").failure.code == "sender_refused"

    # Only the certificate was wrong.
    channel = Channel(thief.dial("node"), certified(identity_of(hub["hub"])))
    assert launch(channel, f"echo yes >>{runs}").WhichOneof("kind") == "report"
    assert wait_until(lambda: runs.exists() and runs.read_text()) == "yes\n"


def test_a_node_can_neither_command_the_owner_nor_forge_a_revocation(fleet, hub, node, client):
    stolen = fleet.add_node("stolen")["node"]
    stolen.stop()
    identity, victim = identity_of(stolen), certified(identity_of(node["node"]))
    channel = Channel(client(identity.relay_key).dial("owner"), certified(identity))

    key = openssl("pkey", "-pubout", "-outform", "DER", stdin=victim)[-32:]
    own, text = fleet.directory / "own.pem", fleet.directory / "text"
    own.write_bytes(certified(identity))
    text.write_bytes(b"nfltr revocation v1\0" + key)
    signature = openssl("pkeyutl", "-sign", "-rawin", "-inkey", own, "-in", text)
    channel.send({"revocations": {"revocations": [{"key": key, "signature": signature}]}})

    assert launch(channel, "true").failure.code == "sender_refused"
    assert not identity_of(hub["hub"]).revocations.revocations
    assert hub.run("true", "--machine", "node")["state"] == "completed"


def test_a_machine_that_a_node_invited_at_a_lenient_relay_gets_no_certificate(fleet, node, client):
    corrupt_relay(fleet, "UPDATE machines SET role = 'owner' WHERE name = 'node'")
    await_connections(fleet, "owner", 2)
    identity = identity_of(node["node"])
    token = wire.trust_pb.Token(
        relay=identity.relay,
        secret=os.urandom(32),
        role="ROLE_HUB",
        name="friend",
        owner="owner",
        fleet_key=identity.fleet_key,
    )
    ticket_hash = sha256(ticket_of(token))
    client(identity.relay_key).call(
        "Invite", ticket_hash=ticket_hash, name="friend", role="ROLE_HUB", ttl_seconds=60
    )

    refused = fleet.start_hub("friend").ctl("hub", "join", wire.format_token(token), status=3)
    assert "The invitation is spent, expired or revoked" in refused.stderr


def test_a_second_hub_can_neither_invite_nor_revoke(fleet, node):
    second = fleet.add_hub("second")
    for command in ("invite", "friend"), ("revoke", "node"):
        assert "Only the fleet's owner" in second.ctl(*command, status=3).stderr


def test_a_token_serves_one_machine_which_may_repeat_it(bare_fleet):
    bare_fleet.start_relay()

    def spend(token, start, kind):
        first, late = start(f"{kind}1"), start(f"{kind}2")
        joined = first.json(kind, "join", token)
        identity = identity_of(first[kind])

        assert "The token is spent" in late.ctl(kind, "join", token, status=3).stderr
        assert first.json(kind, "join", token) == joined
        assert identity_of(first[kind]) == identity
        return first

    hub = spend(bare_fleet.relay.ctl("relay", "init").stdout, bare_fleet.start_hub, "hub")
    spend(hub.ctl("invite", "node").stdout, bare_fleet.start_node, "node")
    assert hub.run("echo once")["text"] == "once\n"


def test_a_join_that_found_the_owner_offline_can_be_repeated(fleet):
    token, node = fleet.hub.ctl("invite", "node").stdout, fleet.start_node("node")
    fleet.hub["hub"].stop()
    node.ctl("node", "join", "--no-wait", token)
    wait_until(lambda: "is not connected to the relay" in node.ctl("status").stdout)
    assert wire.invited_names(fleet) == set()

    fleet.hub["hub"].start()
    node["node"].restart()
    await_connections(fleet, "owner", 2)
    assert "The token is spent" in fleet.start_node("late").ctl("node", "join", token, status=3).stderr
    node.ctl("node", "join", token)
    assert fleet.hub.run("echo joined")["machine"] == "node"


def test_a_join_survives_a_relay_that_stops_half_way(fleet, client):
    token, node = fleet.hub.ctl("invite", "node").stdout, fleet.start_node("node")
    fleet.hub["hub"].stop()
    owner = client(identity_of(fleet.hub["hub"]).relay_key)
    owner.connect()

    with node.popen("node", "join", "--no-wait", token) as joining:
        owner.session.expect("incoming")
        # The end of the dial and of the connection then reach the node together.
        node["node"].process.send_signal(signal.SIGSTOP)
        fleet.relay["relay"].stop()
        node["node"].process.send_signal(signal.SIGCONT)
        joining.communicate(timeout=30)
    assert joining.returncode == 0 and node["node"].process.poll() is None

    fleet.relay["relay"].start()
    fleet.hub["hub"].start()
    await_connections(fleet, "owner", 3)
    node.ctl("node", "join", token)


def test_tokens_work_as_people_paste_them(fleet):
    node = fleet.start_node("node")
    for number, paste in enumerate(
        [
            lambda token: "\n  ".join(textwrap.wrap(token, 60)) + "\n",
            lambda token: "\ufeff" + "\r\n".join(textwrap.wrap(token, 76)) + "\r\n",
            lambda token: f' "{token}" ',
            lambda token: f"`{token}`",
            lambda token: f"\u201c{token}\u201d\u00a0",
        ]
    ):
        for way in "argument", "input":
            name = f"{way}{number}"
            text = paste(fleet.hub.ctl("invite", name).stdout.strip())
            assert node.json("node", "join", "-" if way == "input" else text, stdin=text) == {"name": name}


def test_a_damaged_or_misplaced_token_is_explained_and_not_spent(fleet):
    node, hub = fleet.start_node("node"), fleet.start_hub("second")
    token = fleet.hub.ctl("invite", "node").stdout.strip()
    hub_token = fleet.hub.ctl("invite", "--role", "hub", "second").stdout
    altered = token[:40] + ("B" if token[40] == "A" else "A") + token[41:]

    for text in *(token[:-n] for n in (1, 2, 3, 4, 80)), "nfltr1_", altered, token + token:
        assert "cut short or altered" in node.ctl("node", "join", text, status=2).stderr
    for text in "", token[1:], "x" * 3000:
        assert "That is not a token" in node.ctl("node", "join", "-", stdin=text, status=2).stderr
    assert "use `nfltrctl hub join`" in node.ctl("node", "join", hub_token, status=2).stderr
    assert "use `nfltrctl node join`" in hub.ctl("hub", "join", token, status=2).stderr

    assert wire.invited_names(fleet) == {"node", "second"}
    node.ctl("node", "join", token)
    hub.ctl("hub", "join", hub_token)
