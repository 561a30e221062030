"""Invitations for many machines, and joins that outlast a sleeping owner."""

import hmac
import os
import socket

from support import wire
from support.channel import Channel, self_signed
from support.fleet import wait_until
from support.terminal import Terminal
from support.wire import hkdf, identity_of, parse_token, refusal, sha256, ticket_of


def used(hub):
    return [(each["used"], each["uses"]) for each in hub.json("invitations")["invitations"]]


def membership(node):
    return node.json("status")["node"]


def await_refusal(node):
    wait_until(lambda: not membership(node)["joining"])
    return membership(node)["join_error"]


def test_a_shared_invitation_admits_its_count_and_each_name_once(fleet):
    token = fleet.hub.ctl("invite", "--uses", "2").stdout
    first, second, third = (fleet.start_node(name) for name in ("first", "second", "third"))
    host = socket.gethostname().lower().split(".")[0]
    fleet.hub.ctl("invite", "promised")

    assert first.json("node", "join", token) == {"name": host}
    for name in host, "owner", "promised":
        message = second.ctl("node", "join", "--name", name, token, status=3).stderr
        assert f"The name {name} is taken. Join with --name OTHER" in message
    second.ctl("node", "join", "--name", "second", token)
    assert "spent" in third.ctl("node", "join", "--name", "third", token, status=3).stderr

    assert used(fleet.hub) == [(2, 2), (0, 1)]
    for name in host, "second":
        assert fleet.hub.run("true", "--machine", name)["machine"] == name
    assert fleet.relay.json("relay", "accounts")["accounts"][0]["machines"] == 3


def test_a_shared_invitation_fixes_prefix_and_role(fleet, node):
    token, hub = fleet.hub.ctl("invite", "--uses=2", "--role=hub", "team-").stdout, fleet.start_hub("hub")

    assert "use `nfltrctl hub join`" in node.ctl("node", "join", token, status=2).stderr
    assert hub.json("hub", "join", "--name", "ann", token) == {"name": "team-ann"}
    assert hub.run("echo hello")["text"] == "hello\n"


def test_joining_again_changes_nothing_and_spends_nothing(fleet):
    token, other = (fleet.hub.ctl("invite", "--uses", "3").stdout for _ in range(2))
    node = fleet.start_node("node")
    node.ctl("node", "join", "--name", "node", token)
    identity = identity_of(node["node"])

    # The answer to the first join was lost, and only the keys are left.
    node["node"].stop()
    (node["node"].state / "identity").rename(node["node"].state / "joining")
    node["node"].start()
    node.ctl("node", "join", "--name", "node", token)

    fleet.hub["hub"].stop()
    for each in token, other:
        assert node.json("node", "join", each) == {"name": "node"}
    fleet.relay["relay"].stop()
    wait_until(lambda: not membership(node)["connected"])
    node.ctl("node", "join", "--no-wait", other)
    fleet.relay["relay"].start()
    assert await_refusal(node) is None

    fleet.hub["hub"].start()
    assert identity_of(node["node"]).private_key == identity.private_key
    assert used(fleet.hub) == [(1, 3), (0, 3)]


def test_withdrawing_an_invitation_stops_newcomers_and_keeps_those_who_joined(fleet):
    tokens = [fleet.hub.ctl("invite", *arguments).stdout for arguments in (["--uses=5"], ["late"])]
    fleet.start_node("early").ctl("node", "join", "--name", "early", tokens[0])

    # The relay does not hear of it, and lets a newcomer through to the owner.
    fleet.relay["relay"].stop()
    wait_until(lambda: "Not connected" in fleet.hub["hub"].log())
    for invitation in fleet.hub.json("invitations")["invitations"]:
        fleet.hub.ctl("withdraw", invitation["id"])
    fleet.relay["relay"].start()

    assert fleet.hub.run("true")["machine"] == "early"
    late = fleet.start_node("late")
    for token in tokens:
        assert "Get a new one" in late.ctl("node", "join", "--name", "late", token, status=3).stderr
    assert used(fleet.hub) == []
    assert "No invitation has that id" in fleet.hub.ctl("withdraw", "0badc0de", status=3).stderr


def test_a_join_goes_on_through_restarts_until_relay_and_owner_are_back(fleet):
    token, node = fleet.hub.ctl("invite", "--uses", "2").stdout.strip(), fleet.start_node("node")
    fleet.hub["hub"].stop()
    fleet.relay["relay"].stop()

    join = "node", "join", "--name=node", "--harness=shell", "--allow-all-tools"
    assert node.json(*join, "--no-wait", "-", stdin=token) == {"joining": True}
    node["node"].kill()
    node["node"].start()
    fleet.relay["relay"].start()
    wait_until(lambda: "keeps trying. The owner's hub, owner, is not connected" in node.ctl("status").stdout)

    with node.popen(*join, token) as waiting:
        assert "Still trying" in waiting.stderr.readline()
        fleet.hub["hub"].start()
        assert "Joined as the node node." in waiting.communicate(timeout=60)[1]
    assert fleet.hub.run("true")["machine"] == "node"
    assert token not in node["node"].log()
    assert not (node["node"].state / "join-request").exists()


def test_an_invitation_that_expires_while_the_owner_sleeps_stops_the_join(fleet):
    token, node = fleet.hub.ctl("invite", "--uses", "2").stdout.strip(), fleet.start_node("node")
    fleet.hub["hub"].stop()
    node.ctl("node", "join", "--no-wait", token)

    # Only for the owner: the relay still takes the ticket.
    wire.query(fleet.hub["hub"].state, "UPDATE shared_invitations SET expires = 1", name="hub")
    fleet.hub["hub"].start()
    assert await_refusal(node) == "TOKEN_REFUSED"

    node["node"].restart()
    assert "has stopped. The invitation is spent, expired or revoked" in node.ctl("status").stdout
    assert token.encode() not in (node["node"].state / "join-request").read_bytes()
    node.ctl("node", "join", fleet.hub.ctl("invite", "node").stdout)


def test_bad_invitations_are_refused_with_the_rule(fleet):
    for arguments, rule in [
        ([], "NAME, or --uses"),
        (["--uses=0"], "from 1 up"),
        (["--uses=10001"], "1 to 10000 uses"),
        (["--uses=2", "--ttl=31d"], "30 days"),
        (["--ttl=soon", "a"], "such as 30s"),
        (["--uses=2", "a b"], "prefix"),
        (["--uses=2", "--role=owner"], "node or hub"),
    ]:
        assert rule in fleet.hub.ctl("invite", *arguments, status=2).stderr

    fleet.hub.ctl("invite", "--ttl=2d", "a")
    (invitation,) = fleet.hub.json("invitations")["invitations"]
    assert 47 * 3600 < invitation["seconds_left"] <= 48 * 3600


def test_a_guest_of_the_relay_gets_only_what_the_owner_grants(fleet, node, client):
    token, guest = parse_token(fleet.hub.ctl("invite", "--uses=2", "ci-").stdout), client()
    ticket, secret = ticket_of(token), hkdf(token.secret, b"nfltr enrolment secret v1")
    guest.redeem(ticket)

    assert refusal(guest.connect)[1] == "PERMISSION_DENIED"
    assert refusal(guest.present)[1] == "UNAUTHENTICATED"
    assert guest.dial("node").ending()[1] == "AGENT_OFFLINE"

    def enrol(name, key=secret):
        channel = Channel(guest.dial("owner"), self_signed(name, "hub"))
        proof = hmac.digest(key, channel.binding(), "sha256")
        fields = {"ticket_hash": sha256(ticket), "name": name, "relay_key_hash": os.urandom(32)}
        channel.send({"enrol": {"proof": proof, **fields}})
        return channel.receive()

    assert enrol("ci-1", ticket).failure.code == "TOKEN_REFUSED"
    assert enrol("other").failure.code == "INVALID_ARGUMENT"
    # Only the relay knows this name, as if the owner had been restored from an older backup.
    owner = client(identity_of(fleet.hub["hub"]).relay_key)
    owner.call("Admit", name="ci-2", role="ROLE_HUB", key_hash=os.urandom(32))
    assert enrol("ci-2").failure.code == "ALREADY_EXISTS"

    assert b"node" in enrol("ci-1").certificate
    assert used(fleet.hub) == [(1, 2)]


def test_the_command_that_invite_names_asks_for_the_token_and_does_not_show_it(fleet):
    invited = fleet.hub.ctl("invite", "typed")
    with Terminal(fleet.start_node("typed")) as terminal:
        terminal.type(invited.stderr.splitlines(keepends=True)[0].partition("sudo ")[2])
        terminal.await_text("Paste the token")
        terminal.type(invited.stdout)
        assert "nfltr1_" not in terminal.await_text("Joined as the node typed.")
