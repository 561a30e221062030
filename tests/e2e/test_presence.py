"""The contract of presence in docs/api.md, by curl and by stock gRPC."""

import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode

import grpc
import pytest

from support import http2, wire
from support.fleet import wait_until
from support.footprint import MIB, forgo_quarantine, memory
from support.http2 import END_STREAM, RawClient, message
from support.mailboxes import Refused, refused
from support.plain import VERSIONS, Curl
from support.wire import label_list, presence_pb, refusal, relay_pb, sha256


WATCH = "/nfltr.presence.v1.Presence/Watch"
LARGEST = {f"{i:063}": "v" * 256 for i in range(64)}


class ByGrpc:
    """Gives what curl would, so that one test serves all three."""

    def __init__(self, caller):
        self.caller = caller

    def call(self, method, **fields):
        try:
            return self.caller.call(method, **fields)
        except grpc.RpcError as error:
            raise Refused(dict(error.trailing_metadata())["nfltr-error"]) from None

    @staticmethod
    def peer(peer):
        return {
            "name": peer.name,
            "role": wire.trust_pb.Role.Name(peer.role),
            "instance_id": peer.instance_id,
            "labels": {each.key: each.value for each in peer.labels},
            "operator_keys": list(peer.operator_keys),
        }

    def list(self, labels={}, page=0):
        answer = self.call("List", labels=label_list(labels), page=page)
        return {
            "peers": [*map(self.peer, answer.peers)],
            "cursor": answer.cursor,
            "next_page": answer.next_page,
        }

    def watch(self, cursor, labels={}, wait_ms=0):
        answer = self.call("Watch", cursor=cursor, labels=label_list(labels), wait_ms=wait_ms)
        events = [
            {
                "revision": each.revision,
                "kind": presence_pb.EventKind.Name(each.kind),
                "peer": self.peer(each.peer),
            }
            for each in answer.events
        ]
        return {"events": events, "cursor": answer.cursor, "reset": answer.reset}

    def update(self, set={}, remove=()):
        return self.peer(self.call("UpdateLabels", set=label_list(set), remove=remove))


class ByCurl:
    STATUS = {
        "INVALID_ARGUMENT": 400,
        "UNAUTHENTICATED": 401,
        "PERMISSION_DENIED": 403,
        "AGENT_OFFLINE": 404,
        "LIMIT_EXCEEDED": 413,
        "RELAY_DRAINING": 503,
    }

    def __init__(self, curl):
        self.curl = curl

    def call(self, path, labels={}, body=None, **fields):
        query = urlencode({**fields, **{f"labels.{key}": value for key, value in labels.items()}})
        answer = self.curl(f"/v1/presence{path}?{query}", body=body)
        if answer.status == 200:
            return answer.json()
        status, code = answer.refusal()
        assert status == self.STATUS[code]
        raise Refused(code)

    def list(self, labels={}, page=0):
        return self.call("", labels, page=page)

    def watch(self, cursor, labels={}, wait_ms=0):
        return self.call("/events", labels, cursor=cursor, wait_ms=wait_ms)

    def update(self, **body):
        return self.call("/labels", body=body)


@pytest.fixture(params=["grpc", *VERSIONS])
def presence(request, bare_fleet):
    """Gives a function from a client to its presence service."""
    if request.param == "grpc":
        return ByGrpc
    return lambda caller: ByCurl(Curl.with_key(bare_fleet, caller.key, request.param))


@pytest.fixture
def admit(owner, client):
    def admit(name, role="ROLE_NODE", by=owner):
        added = client()
        by.call("Admit", name=name, role=role, key_hash=sha256(added.key))
        return added

    return admit


@pytest.fixture
def script(admit):
    return admit("script", "ROLE_SCRIPT")


def story(answer):
    assert not answer["reset"]
    return [(each["kind"], each["peer"]["name"]) for each in answer["events"]]


def names(answer):
    return [peer["name"] for peer in answer["peers"]]


def leave(machine):
    machine.session.end()
    list(machine.session.call)


def relabel(session, values):
    """Makes a change for each value, quickly."""
    for labels in values:
        session.send(labels={"labels": label_list(labels)})
    session.send(heartbeat={})
    session.expect("heartbeat")


def await_watches(fleet, n):
    wait_until(lambda: f"relay_waiting_calls {n}\n" in fleet.relay.ctl("metrics").stdout)


def test_watching_from_a_snapshots_cursor_misses_nothing(presence, script, admit):
    early, late, _ = admit("early"), admit("late", "ROLE_HUB"), admit("away")
    early.connect("one", zone="eu")
    snapshot = presence(script).list()
    peer = {"name": "early", "role": "ROLE_NODE", "instance_id": "one", "labels": {"zone": "eu"}}
    assert snapshot["peers"] == [{**peer, "operator_keys": ["zone"]}] and snapshot["next_page"] == 0

    late.connect()
    presence(late).update(set={"busy": "yes"})
    early.connect("two")
    leave(late)

    changes = presence(script).watch(snapshot["cursor"])
    assert story(changes) == [
        ("ARRIVED", "late"),
        ("UPDATED", "late"),
        ("DEPARTED", "early"),
        ("ARRIVED", "early"),
        ("DEPARTED", "late"),
    ]
    assert [each["revision"] for each in changes["events"]] == [1, 2, 3, 4, 5]
    assert changes["events"][3]["peer"] == presence(script).list()["peers"][0]
    assert presence(script).watch(snapshot["cursor"]) == changes
    assert presence(script).watch(changes["cursor"]) == {**changes, "events": []}


def test_watch_waits_for_an_event_that_passes_its_filter(bare_fleet, presence, script, admit):
    watcher, gpu = presence(script), {"gpu": "yes"}
    cursor, started = watcher.list()["cursor"], time.monotonic()
    assert watcher.watch(cursor, wait_ms=200) == {"events": [], "cursor": cursor, "reset": False}
    assert time.monotonic() - started >= 0.2

    with ThreadPoolExecutor() as pool:
        pending = pool.submit(watcher.watch, cursor, gpu, 25000)
        await_watches(bare_fleet, 1)
        admit("plain").connect()
        admit("wanted").connect(**gpu)
        assert story(pending.result(20)) == [("ARRIVED", "wanted")]


def test_watch_gives_256_events_at_a_time_oldest_first(presence, script, join):
    session, watcher = join("node").session, presence(script)
    cursor = watcher.list()["cursor"]
    relabel(session, ({"n": str(n)} for n in range(300)))

    first = watcher.watch(cursor, wait_ms=25000)
    rest = watcher.watch(first["cursor"], wait_ms=25000)
    assert len(first["events"]) == 256
    seen = [(each["revision"], each["peer"]["labels"]["n"]) for each in first["events"] + rest["events"]]
    assert seen == [(n + 1, str(n)) for n in range(300)]


def test_cursor_resets_once_it_is_older_than_the_history_or_from_another_process(
    bare_fleet, presence, script, join
):
    session, watcher = join("node").session, presence(script)
    cursor = watcher.list()["cursor"]
    relabel(session, ({"n": str(n)} for n in range(4096)))
    assert watcher.watch(cursor)["events"][0]["revision"] == 1

    relabel(session, [{}])
    now = watcher.list()["cursor"]
    for stale in cursor, "", "nonsense", now + "0":
        assert watcher.watch(stale, wait_ms=25000) == {"events": [], "cursor": now, "reset": True}

    bare_fleet.relay["relay"].restart()
    watcher = presence(wire.Client(bare_fleet, script.key))
    assert (
        watcher.watch(cursor)["reset"]
        and watcher.list()["cursor"] != cursor
        and watcher.watch(cursor)["reset"]
    )


def test_filters_take_exact_values_and_a_peer_enters_and_leaves_them(presence, script, admit):
    odd = 'a b&c=d+%41/"é\n'
    one, other, watcher = admit("one"), admit("other"), presence(script)
    one.connect(zone="eu", gpu="a100", odd=odd, empty="")
    other.connect(zone="eu-west", **{"a.b": "c"})

    for labels, expected in [
        ({"zone": "eu"}, ["one"]),
        ({"zone": "eu", "gpu": "a100", "odd": odd, "empty": ""}, ["one"]),
        ({"a.b": "c"}, ["other"]),
        *(
            (each, [])
            for each in ({"zone": "EU"}, {"Zone": "eu"}, {"zone": "eu*"}, {"zone": ""}, {"no": ""})
        ),
        ({"zone": "eu-west", "gpu": "a100"}, []),
    ]:
        assert names(watcher.list(labels)) == expected

    cursor = watcher.list()["cursor"]
    for change in {"idle": "no"}, {"idle": "yes"}, {"idle": "yes"}, {"load": "1"}, {"idle": "no"}:
        presence(other).update(set=change)
    changes = watcher.watch(cursor, {"idle": "yes"})
    assert story(changes) == [("ARRIVED", "other"), ("UPDATED", "other"), ("DEPARTED", "other")]
    assert [each["revision"] for each in changes["events"]] == [2, 3, 4]


def test_update_labels_cannot_change_the_operators(presence, script, admit):
    node = admit("node")
    assert refused(presence(node).update, set={"a": "b"}) == "AGENT_OFFLINE"
    node.connect(zone="eu")

    assert presence(node).update(set={"a": "1", "b": "2"})["labels"] == {"a": "1", "b": "2", "zone": "eu"}
    updated = presence(node).update(set={"a": "3"}, remove=["b", "absent"])
    assert (updated["labels"], updated["operator_keys"]) == ({"a": "3", "zone": "eu"}, ["zone"])

    assert refused(presence(node).update, set={"a": "4", "zone": "us"}) == "PERMISSION_DENIED"
    assert refused(presence(node).update, remove=["a", "zone"]) == "PERMISSION_DENIED"
    assert refused(presence(script).update, set={"a": "4"}) == "PERMISSION_DENIED"
    assert presence(script).list()["peers"] == [updated]

    node.connect(zone="eu")
    assert presence(script).list()["peers"][0]["labels"] == {"zone": "eu"}


def test_labels_are_bounded(presence, admit):
    node = admit("node")
    node.connect(**LARGEST)
    own = {"x" + key[1:]: value for key, value in LARGEST.items()}
    assert len(presence(node).update(set=own)["labels"]) == 128

    for change, code in [
        ({"set": {"more": ""}}, "LIMIT_EXCEEDED"),
        ({"set": {next(iter(own)): "v" * 257}}, "LIMIT_EXCEEDED"),
        ({"set": {"a": "v" * 40000}}, "LIMIT_EXCEEDED"),
        ({"remove": ["a"] * 65}, "LIMIT_EXCEEDED"),
        ({"set": {"k" * 64: ""}}, "INVALID_ARGUMENT"),
        ({"set": {"a b": ""}}, "INVALID_ARGUMENT"),
        ({"set": {"a": ""}, "remove": ["a"]}, "INVALID_ARGUMENT"),
    ]:
        assert refused(presence(node).update, **change) == code
    assert refused(presence(node).list, {str(n): "" for n in range(65)}) == "LIMIT_EXCEEDED"
    assert refusal(node.connect, more="", **LARGEST)[1] == "LIMIT_EXCEEDED"
    assert presence(node).list()["peers"][0]["labels"] == {**LARGEST, **own}


def test_accounts_learn_nothing_of_each_other_not_even_from_revisions(presence, found, owner, admit):
    stranger = found("other")
    ours, theirs = presence(owner).list(), presence(stranger).list()
    relabel(admit("node", by=stranger).connect(), ({"n": str(n)} for n in range(10)))

    assert presence(owner).list() == ours
    assert presence(owner).watch(ours["cursor"]) == {"events": [], "cursor": ours["cursor"], "reset": False}
    assert presence(owner).watch(theirs["cursor"]) == presence(owner).watch("nonsense")
    admit("node").connect()
    assert [each["revision"] for each in presence(owner).watch(ours["cursor"])["events"]] == [1]


def test_history_ends_with_its_account(bare_fleet, found, owner, join):
    cursor = ByGrpc(owner).list()["cursor"]
    join("secret")
    bare_fleet.relay.ctl("relay", "remove", "acme")

    heir = ByGrpc(found("acme"))
    assert heir.list()["cursor"].endswith("-0") and heir.watch(cursor)["reset"]


def test_waiting_watch_ends_with_its_key_its_client_or_the_relay(bare_fleet, presence, owner, script):
    cursor = presence(owner).list()["cursor"]
    with closing(RawClient(bare_fleet.port, script.key)) as raw:
        raw.send(
            raw.call(WATCH), message(1, presence_pb.WatchRequest(cursor=cursor, wait_ms=25000), END_STREAM)
        )
        await_watches(bare_fleet, 1)
    await_watches(bare_fleet, 0)

    with ThreadPoolExecutor() as pool:
        revoked, drained = (pool.submit(presence(each).watch, cursor, {}, 25000) for each in (script, owner))
        await_watches(bare_fleet, 2)
        owner.call("Revoke", name="script")
        assert refused(revoked.result, 20) == "UNAUTHENTICATED"
        assert bare_fleet.relay["relay"].stop() == 0
        assert refused(drained.result, 20) == "RELAY_DRAINING"


def test_an_account_has_1024_waiting_watches(bare_fleet, found, owner, admit):
    request = presence_pb.WatchRequest(cursor=owner.call("List").cursor, wait_ms=25000)
    watchers = [RawClient(bare_fleet.port, admit(f"s{n}", "ROLE_SCRIPT").key) for n in range(4)]
    for raw in watchers:
        raw.send(*(raw.call(WATCH) + message(raw.stream, request, END_STREAM) for _ in range(256)))
    await_watches(bare_fleet, 1024)

    answer = Curl.with_key(bare_fleet, owner.key)(f"/v1/presence/events?cursor={request.cursor}&wait_ms=1")
    assert answer.refusal() == (429, "LIMIT_EXCEEDED")
    other = ByGrpc(found("other"))
    assert story(other.watch(other.list()["cursor"], wait_ms=1)) == []

    admit("news").connect()
    for raw in watchers:
        with closing(raw):
            answers = (payload for kind, *_, payload in raw.frames() if kind == http2.DATA)
            assert sum(b"news" in payload for payload in itertools.islice(answers, 256)) == 256


def test_large_labels_shorten_history_and_answers_rather_than_grow_them(bare_fleet, owner, admit):
    relay = forgo_quarantine(bare_fleet.relay, "relay")
    owner = wire.Client(bare_fleet, owner.key)
    node, watcher = admit("node", by=owner), ByGrpc(owner)
    cursor, before = watcher.list()["cursor"], memory(relay)
    relabel(node.connect(), ({**LARGEST, next(iter(LARGEST)): str(n)} for n in range(1500)))
    assert watcher.watch(cursor)["reset"] and memory(relay) - before < 20 * MIB

    hello = relay_pb.SessionRequest(hello={"version": 1, "instance_id": "i", "labels": label_list(LARGEST)})
    data = http2.message(0, hello)[9:]
    keys = [os.urandom(32) for _ in range(200)]
    with closing(RawClient(bare_fleet.port)) as raw:
        for n, raw.key in enumerate(keys):
            owner.call("Admit", name=f"n{n}", role="ROLE_NODE", key_hash=sha256(raw.key))
            raw.send(
                raw.call("Connect"),
                *(http2.frame(http2.DATA, raw.stream, each) for each in (data[:16000], data[16000:])),
            )
        raw.expect(http2.DATA, raw.stream)

        first = watcher.list()
        second = watcher.list(page=first["next_page"])
        assert second["peers"] and second["next_page"] == 0
        assert names(first) + names(second) == ["node"] + [f"n{n}" for n in range(200)]

        key_file = bare_fleet.directory / "key"
        url = f"https://127.0.0.1:{bare_fleet.port}"
        key_file.write_text(f'# relay = {url}\nheader = "Authorization: {owner.authorization}"')
        listed = bare_fleet.relay.json(
            "presence", "--key-file", key_file, env={"SSL_CERT_FILE": relay.state / "tls.crt"}
        )
        assert listed["peers"] == first["peers"] + second["peers"]


def test_node_advertises_its_operators_labels_and_follows_a_reload(fleet):
    node = fleet.add_node(Labels="zone=eu,gpu=a100")
    fleet.add_node("other")
    assert names(fleet.hub.json("presence", "--label", "zone=eu", "--label", "gpu=a100")) == ["node"]
    assert "gpu=a100,zone=eu" in fleet.hub.ctl("presence").stdout
    assert "KEY=VALUE" in fleet.hub.ctl("presence", "--label", "zone", status=2).stderr

    config = node.directory / "config" / "node.conf"
    config.write_text(config.read_text().replace("zone=eu,gpu=a100", "zone=us"))
    node["node"].process.send_signal(signal.SIGHUP)
    (peer,) = wait_until(lambda: fleet.hub.json("presence", "--label", "zone=us")["peers"])
    assert (peer["labels"], peer["operator_keys"]) == ({"zone": "us"}, ["zone"])
    assert "disconnected" not in fleet.relay["relay"].log()


def test_presence_decides_nothing_and_may_list_a_frozen_node(bare_fleet, client):
    bare_fleet.start_relay()
    hub = bare_fleet.hub = bare_fleet.add_owner()
    node, gate = bare_fleet.add_node(), bare_fleet.gate()
    gate.open()

    ByGrpc(client(wire.identity_of(node["node"]).relay_key)).update(set={"gpu": "yes"})
    misled = hub.spawn(gate.script, "--label", "gpu=yes")

    node["node"].process.send_signal(signal.SIGSTOP)
    agent = hub.spawn(gate.script)
    assert names(hub.json("presence", "--label", "gpu=yes")) == ["node"] and gate.runs() == 0

    node["node"].process.send_signal(signal.SIGCONT)
    assert (hub.wait(agent)[0]["text"], gate.runs()) == ("done\n", 1)
    assert hub.json("show", misled)["machine"] is None

    node["node"].kill()
    wait_until(lambda: names(hub.json("presence")) == ["owner"])


def test_fields_that_a_client_makes_up_are_not_kept(bare_fleet, owner):
    relay = forgo_quarantine(bare_fleet.relay, "relay")
    request = presence_pb.WatchRequest(
        cursor=wire.Client(bare_fleet, owner.key).call("List").cursor, wait_ms=25000
    )
    request.labels.add(key="a").MergeFromString(b"\x78\0" * 8000)
    before = memory(relay)
    with closing(RawClient(bare_fleet.port, owner.key)) as raw:
        raw.send(*(raw.call(WATCH) + message(raw.stream, request, END_STREAM) for _ in range(200)))
        await_watches(bare_fleet, 200)
    assert memory(relay) - before < 20 * MIB
