"""What a node accepts as approved. The hub here is a dishonest one of ours, and openssl signs."""

import hashlib
import os
import time

import pytest

from support import claude, wire
from support.certificates import openssl
from support.channel import ED25519_PKCS8_PREFIX, Channel, certified
from support.fleet import reload, wait_until
from support.messages_api import bash, say, script
from support.preload import shift_clock
from support.wire import identity_of

DAY = 24 * 3600


class Signer:
    def __init__(self, path, secret=None):
        self.path = path
        der = ED25519_PKCS8_PREFIX + (secret or os.urandom(32))
        path.write_bytes(openssl("pkey", "-inform", "DER", stdin=der))
        self.pem = openssl("pkey", "-in", path, "-pubout")
        self.public = openssl("pkey", "-in", path, "-pubout", "-outform", "DER")[-32:]

    def sign(self, data):
        self.path.with_suffix(".data").write_bytes(data)
        return openssl(
            "pkeyutl", "-sign", "-rawin", "-inkey", self.path, "-in", self.path.with_suffix(".data")
        )


class Hub:
    """It has the owner's machine key, and sends whatever it is told to."""

    def __init__(self, fleet, client):
        fleet.hub["hub"].stop()
        self.fleet, self.identity = fleet, identity_of(fleet.hub["hub"])
        self.owner = Signer(fleet.directory / "owner.pem", self.identity.fleet_private_key)
        self.prompt = f"echo run >>{fleet.shared}/runs"
        self.client = client(self.identity.relay_key)
        self.client.connect()
        self.instance = None
        self.connect()

    def connect(self):
        """Once the node has come to the relay, or has come back."""
        self.instance = wait_until(
            lambda: (now := self.client.present().get("node")) != self.instance and now
        )
        self.channel = Channel(self.client.dial("node"), certified(self.identity))
        self.channel.send({"reconcile": {}})
        while not (message := self.channel.receive()).offer.max_agents + message.report.offer.max_agents:
            continue

    def grant(self, signer=None, node="node", ttl=3600, prompt=None, fleet_key=None):
        digest = hashlib.sha256((prompt or self.prompt).encode()).hexdigest()
        text = f"grant1:{node}:{int(time.time() + ttl)}:{os.urandom(16).hex()}:{digest}"
        statement = b"nfltr grant v1\0" + (fleet_key or self.owner.public) + text.encode()
        return f"{text}:{(signer or self.owner).sign(statement).hex()}"

    def start(self, grant, agent=None, number=1, flavor="shell", **task):
        """Returns the turn's id."""
        agent = agent or "a" + os.urandom(6).hex()
        turn = {"turn_id": os.urandom(16).hex(), "agent_id": agent, "hub_id": "cli", "number": number}
        task = {"prompt": self.prompt.encode(), **task}
        self.channel.send(
            {"dispatch": {"turn": turn, "attempt": 1, "flavor": flavor, "task": task, "grant": grant}}
        )
        return turn["turn_id"]

    def events(self, turn):
        while True:
            batch = self.channel.receive().events
            for event in batch.events if batch.turn_id == turn else []:
                yield event
                if event.HasField("outcome"):
                    return

    def run(self, *arguments, **task):
        """Returns "" if the turn completed, and else why its grant was refused."""
        *_, last = self.events(self.start(*arguments, **task))
        assert last.outcome.reason in ("", "approval_refused"), last
        return last.outcome.error

    def runs(self):
        path = self.fleet.shared / "runs"
        return path.read_text().count("run") if path.exists() else 0


@pytest.fixture
def rogue(fleet, node, client):
    return Hub(fleet, client)


def test_forged_expired_and_misplaced_grants_run_nothing(fleet, rogue):
    stranger = Signer(fleet.directory / "stranger.pem")
    machine_key = Signer(fleet.directory / "hub.pem", rogue.identity.private_key)
    expired = rogue.grant(ttl=-1)
    prolonged = expired.replace(expired.split(":")[2], str(int(time.time() + 60)))

    for forged in (
        rogue.grant(stranger),
        rogue.grant(machine_key),
        rogue.grant(fleet_key=stranger.public),
        rogue.grant(node="other").replace(":other:", ":node:"),
        prolonged,
    ):
        assert "not signed by a key that the node trusts" in rogue.run(forged)
    assert "expired" in rogue.run(expired)
    assert "more than 24 hours" in rogue.run(rogue.grant(ttl=2 * DAY))
    assert "for the node other" in rogue.run(rogue.grant(node="other"))
    assert "another prompt" in rogue.run(rogue.grant(prompt="true"))
    assert "not a whole grant" in rogue.run(rogue.grant()[:-2])
    assert rogue.runs() == 0


def test_a_grant_covers_no_words_but_its_prompt(rogue):
    grant, agent = rogue.grant(), "a" + "1" * 12
    assert rogue.run("", agent, prompt=b"true") == ""

    assert "first turn" in rogue.run(grant, agent, 2)
    assert "no input" in rogue.run(grant, input={"data": b"from a webhook"})
    assert (rogue.runs(), rogue.run(grant), rogue.runs()) == (0, "", 1)


def test_a_grant_is_spent_once_across_a_crash_and_a_lost_ledger(node, rogue):
    grant = rogue.grant(ttl=DAY)
    assert rogue.run(grant) == ""
    assert "has been spent" in rogue.run(grant.upper())

    node["node"].kill()
    node["node"].start()
    rogue.connect()
    assert "has been spent" in rogue.run(grant)
    assert rogue.run(rogue.grant()) == ""

    node["node"].stop()
    for path in node["node"].state.glob("ledger.db*"):
        path.unlink()
    node["node"].start()
    rogue.connect()
    assert "lost its ledger" in rogue.run(grant)
    assert (rogue.run(""), rogue.runs()) == ("", 3)


def test_a_clock_set_back_revives_no_pruned_grant(node, rogue):
    grant = rogue.grant()
    assert rogue.run(grant) == ""

    shift_clock(node["node"])
    rogue.connect()
    assert rogue.run(rogue.grant(ttl=30 * DAY + 7200)) == ""
    node["node"].stop()
    assert wire.query(node["node"].state, "SELECT count(*) FROM spent_grants", name="ledger") == [(1,)]

    node["node"].start()
    rogue.connect()
    assert "clock went back" in rogue.run(grant)
    assert (rogue.run(rogue.grant(ttl=3700)), rogue.runs()) == ("", 3)


def test_the_operator_names_the_approvers(fleet, client):
    alice, bob = Signer(fleet.directory / "alice.pem"), Signer(fleet.directory / "bob.pem")
    public = fleet.directory / "bob.pub"
    public.write_bytes(b"\xef\xbb\xbf" + bob.pem.replace(b"\n", b"\r\n"))
    node = fleet.add_node(ApprovalPublicKey=[alice.public.hex().upper(), public])
    rogue = Hub(fleet, client)

    assert [rogue.run(rogue.grant(each)) for each in (alice, bob)] == ["", ""]
    assert "not signed" in rogue.run(rogue.grant())

    with (node.directory / "config" / "node.conf").open("a") as file:
        file.write("ApprovalPublicKey=Owner\n")
    assert reload(node["node"])
    while not rogue.channel.receive().offer.max_agents:
        continue
    assert rogue.run(rogue.grant()) == ""

    public.write_bytes(bob.path.read_bytes())
    assert not reload(node["node"]) and "no private one" in node["node"].log()


def test_a_hub_can_neither_move_an_approval_to_another_call_nor_steer_a_granted_turn(fleet, client, api):
    policy = fleet.directory / "policy.json"
    policy.write_text('{"pre_tool_use": [{"tool": "Bash", "ask": true}]}')
    fleet.add_node(ToolPolicyFile=policy, **claude.node_settings(api.url))
    rogue = Hub(fleet, client)
    rogue.prompt = script(*[bash(rogue.prompt)] * 3, say("Done."))
    turn = rogue.start(rogue.grant(), flavor="claude-code")

    def sign(ask, shown):
        fields = "".join(each + "\0" for each in ("node", turn, ask.id, ask.tool, shown))
        return rogue.owner.sign(b"nfltr verdict v1\0" + rogue.owner.public + fields.encode())

    approved = []
    for event in rogue.events(turn):
        if event.HasField("ask"):
            # The owner is shown a harmless command, then the real one, and the third time is not asked.
            if len(approved) < 2:
                signature = sign(event.ask, event.ask.input if approved else '{"command":"ls"}')
            rogue.channel.send(
                {"steer": {"turn_id": turn, "message": {"id": event.ask.id, "text": b"Unapproved words"}}},
                {"verdict": {"turn_id": turn, "verdict": {"id": event.ask.id, "signature": signature}}},
            )
        elif event.HasField("asked"):
            approved.append(event.asked.approved)

    assert (approved, rogue.runs()) == ([False, True, False], 1)
    assert "Unapproved words" not in str(api.requests)


def test_a_second_hub_approves_until_it_is_revoked(fleet):
    deputy = fleet.add_hub("deputy")
    fleet.add_node(ApprovalPublicKey=deputy.ctl("approve", "--public-key").stdout.strip())
    first, second = (deputy.ctl("grant", "node", "echo ran").stdout for _ in range(2))
    assert fleet.hub.run("echo ran", "--approval", first)["text"] == "ran\n"

    fleet.hub.ctl("revoke", "deputy")
    assert fleet.hub.run("echo ran", "--approval", second, status=3)["reason"] == "approval_refused"
