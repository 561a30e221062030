"""The contract of webhooks."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import mailboxes, wire
from support.fleet import wait_until
from support.footprint import KIB, MIB
from support.mailboxes import Grpc, come_back, curl, n_commits, number, refused
from support.preload import shift_clock

by, rpc = mailboxes.by, mailboxes.rpc

kinds = pytest.mark.parametrize("kind", ["bearer", "github"])
versions = pytest.mark.parametrize("version", ["1.1", "2"])


def counters(rpc, hook):
    """Those that are not zero."""
    fields = rpc.hooks()[hook.id].ListFields()
    return {field.name: value for field, value in fields if field.number > 5}


def test_making_and_revoking_a_hook_can_be_repeated(bare_fleet, by, owner):
    mail = by(owner)
    hook = mail.create_hook()
    assert (hook.url, hook.mailbox) == (
        f"https://127.0.0.1:{bare_fleet.port}/hooks/{hook.id}",
        f"hook:{hook.id}",
    )
    hook.post(b"kept")
    assert mail.create_hook(id=hook.id, secret=hook.secret).url == hook.url
    assert refused(mail.create_hook, id=hook.id) == "ALREADY_EXISTS"
    assert refused(mail.create_hook, id="guessable") == "INVALID_ARGUMENT"
    assert refused(mail.create_hook, "github", secret="short") == "INVALID_ARGUMENT"
    assert (mail.hooks()[hook.id].url, mail.sizes()) == (hook.url, {})
    (kept,) = mail.pull(hook.mailbox)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(refused, mail.pull, hook.mailbox, after_seq=kept.seq, wait_ms=25000)
        wait_until(lambda: number(bare_fleet, "waiting_pulls") == 1)
        for _ in range(2):
            mail.call("RevokeHook", id=hook.id)
        assert waiting.result() == "NOT_FOUND"
    assert (hook.post(b"late")[0], mail.hooks()) == (401, {})

    mail.create_hook(id=hook.id, secret=hook.secret).post(b"anew")
    assert mail.payloads(hook.mailbox) == mail.payloads(hook.mailbox, after_seq=kept.seq) == [b"anew"]


@kinds
@versions
def test_a_post_wakes_a_pull_and_carries_its_headers(bare_fleet, rpc, kind, version):
    hook, body = rpc.create_hook(kind), os.urandom(64 * KIB)
    headers = {"Content-Type": "application/json", "X-GitHub-Event": "püsh", "X-GitHub-Delivery": "d" * 200}
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(rpc.pull, hook.mailbox, wait_ms=25000)
        wait_until(lambda: number(bare_fleet, "waiting_pulls") == 1)
        status, _, answer = hook.post(body, headers, version=version)
        (got,) = waiting.result()

    assert (status, answer) == (200, {"seq": got.seq, "duplicate": False})
    assert (got.payload, got.sender, got.dropped_before) == (body, "", 0)
    assert (got.content_type, got.event, got.delivery_id) == ("application/json", "p??sh", "d" * 127)
    assert hook.post(b"", version=version, url=hook.url + "?source=ci")[0] == 200


def test_githubs_own_example_is_accepted(rpc):
    hook = rpc.create_hook("github", secret="It's a Secret to Everybody")
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    assert hook.post(b"Hello, World!", {"X-Hub-Signature-256": signature})[0] == 200
    assert hook.post(b"Hello, World?", {"X-Hub-Signature-256": signature})[0] == 401


@kinds
def test_a_wrong_secret_looks_like_an_unknown_hook_and_costs_no_sync(bare_fleet, rpc, kind):
    hook = rpc.create_hook(kind)
    unknown, before = hook.url[:-32] + "0" * 32, n_commits(bare_fleet)

    answer = hook.post(b"x", url=unknown)
    assert answer[0] == 401
    for body, version in (b"x", "2"), (bytes(65 * KIB), "1.1"):
        assert hook.post(body, secret="wrong", version=version) == hook.post(
            body, url=unknown, version=version
        )
    assert curl(bare_fleet, "1.1", hook.url, body=b"x") == answer
    # Each kind takes only its own proof.
    hook.kind = "github" if kind == "bearer" else "bearer"
    assert hook.post(b"x") == answer

    assert n_commits(bare_fleet) == before
    assert (rpc.pull(hook.mailbox), counters(rpc, hook)) == ([], {"failed_authentications": 4})


def test_a_repeated_delivery_is_dropped(rpc):
    bearer, github = rpc.create_hook(), rpc.create_hook("github")
    for hook, header in (bearer, "Idempotency-Key"), (github, "X-GitHub-Delivery"):
        first = hook.post(b"one", {header: "1"})[2]
        rpc.ack(hook.mailbox)
        assert hook.post(b"two", {header: "1"})[::2] == (200, {**first, "duplicate": True})

    # Whoever has captured a signed post can put any id on it, and that id must stay free.
    assert github.post(b"one", {"X-GitHub-Delivery": "2"})[2]["duplicate"]
    assert github.post(b"one")[2]["duplicate"]
    github.post(b"three", {"X-GitHub-Delivery": "2"})
    assert rpc.payloads(github.mailbox) == [b"three"]
    assert counters(rpc, github) == {"accepted": 2, "duplicates": 3}

    assert list(bearer.post_many([b"one"] * 2)) == [200] * 2
    assert rpc.payloads(bearer.mailbox) == [b"one"] * 2


def test_replaying_a_signed_post_uses_up_none_of_the_rate(rpc):
    hook = rpc.create_hook("github")
    assert set(hook.post_many([b"captured"] * 601 + [b"true"])) == {200}
    assert rpc.payloads(hook.mailbox) == [b"captured", b"true"]


@kinds
@versions
def test_a_post_over_64_kib_is_counted_and_told_of(rpc, kind, version):
    hook = rpc.create_hook(kind)
    for size in 64 * KIB + 1, 3 * MIB:
        status, _, answer = hook.post(bytes(size), version=version)
        assert (status, answer["error"]["code"]) == (413, "LIMIT_EXCEEDED")
    list(hook.post_many([b"a", b"b"]))
    assert [each.dropped_before for each in rpc.pull(hook.mailbox)] == [2, 0]
    assert counters(rpc, hook) == {"accepted": 2, "rejected_too_large": 2}


def test_posts_that_expire_are_told_of_once(bare_fleet, owner, rpc):
    def come_back_a_month_later():
        relay.stop(signal.SIGKILL)
        shift_clock(relay)
        owner.connection = wire.Client(bare_fleet, owner.key).connection

    relay, hook = bare_fleet.relay["relay"], rpc.create_hook()
    assert hook.post(bytes(65 * KIB))[0] == 413
    list(hook.post_many([b"a", b"b"]))
    come_back_a_month_later()
    list(hook.post_many([b"c", b"d"]))

    for _ in range(2):
        got = rpc.pull(hook.mailbox)
        assert [(each.payload, each.dropped_before) for each in got] == [(b"c", 3), (b"d", 0)]
        come_back_a_month_later()

    rpc.ack(hook.mailbox, got[0].seq)
    assert [each.dropped_before for each in rpc.pull(hook.mailbox)] == [0]


def test_refusals_for_room_and_rate_are_counted_across_a_crash(bare_fleet, owner, rpc):
    hook, other = rpc.create_hook(), rpc.create_hook()
    assert set(hook.post_many([b"x"] * 5, secret="wrong")) == {401}
    assert list(hook.post_many([b"x"] * 501)) == [200] * 500 + [429]
    assert hook.post(b"x")[2]["error"]["code"] == "MAILBOX_FULL"
    rpc.ack(hook.mailbox)
    assert list(hook.post_many([b"x"] * 100)) == [200] * 98 + [429] * 2
    status, headers, answer = hook.post(b"x")
    assert (status, answer["error"]["code"]) == (429, "TOO_MANY_REQUESTS")
    assert 1 <= int(headers["retry-after"]) <= 60
    assert other.post(b"x")[0] == 200
    assert [each.dropped_before for each in rpc.drain(hook.mailbox)] == [2] + [0] * 97
    assert number(bare_fleet, 'webhook_posts_total{outcome="rate_limited"}') == 3

    bare_fleet.relay["relay"].stop(signal.SIGKILL)
    come_back(bare_fleet, owner)
    hook.post(b"x", secret="wrong")
    bare_fleet.relay["relay"].stop()
    come_back(bare_fleet, owner)
    assert counters(rpc, hook) == {
        "accepted": 598,
        "dropped_mailbox_full": 2,
        "dropped_rate_limited": 3,
        "failed_authentications": 6,
    }
    hook.post(b"x")
    assert rpc.pull(hook.mailbox)[0].dropped_before == 3


def test_no_other_key_reads_drops_forges_or_revokes(by, owner, join, found):
    mail, node, hub, foreigner = (
        by(each) for each in (owner, join("n"), join("h", "ROLE_HUB"), found("other"))
    )
    hook = mail.create_hook()
    hook.post(b"true")

    for other in node, hub, foreigner:
        assert refused(other.pull, hook.mailbox) == refused(other.ack, hook.mailbox) == "NOT_FOUND"
    for anyone in mail, node:
        assert refused(anyone.append, hook.mailbox) == "PERMISSION_DENIED"
        assert refused(anyone.call, "Delete", mailbox=hook.mailbox) == "PERMISSION_DENIED"
    assert refused(node.create_hook) == refused(node.call, "RevokeHook", id=hook.id) == "PERMISSION_DENIED"
    for other in hub, foreigner:
        assert refused(other.create_hook, id=hook.id, secret=hook.secret) == "ALREADY_EXISTS"
        other.call("RevokeHook", id=hook.id)
        assert other.hooks() == {}

    hook.post(b"too")
    assert mail.payloads(hook.mailbox) == [b"true", b"too"]


def test_hooks_have_a_quota_that_no_node_can_use_up(bare_fleet, rpc, join):
    Grpc(bare_fleet, join("node")).fill({"mailbox": str(i), "payload": bytes(MIB // 4)} for i in range(256))
    hooks = [rpc.create_hook() for _ in range(256)]
    assert refused(rpc.create_hook) == "LIMIT_EXCEEDED"
    assert hooks[-1].post(b"x")[0] == 200


def test_revoking_a_hub_removes_its_hooks(bare_fleet, owner, rpc, join):
    ours, theirs = rpc.create_hook(), Grpc(bare_fleet, join("hub", "ROLE_HUB")).create_hook()
    theirs.post(b"x")
    owner.call("Revoke", name="hub")
    assert (theirs.post(b"x")[0], ours.post(b"x")[0]) == (401, 200)
    assert refused(Grpc(bare_fleet, join("hub", "ROLE_HUB")).pull, theirs.mailbox) == "NOT_FOUND"
    assert (number(bare_fleet, "hooks"), number(bare_fleet, "envelopes")) == (1, 1)
