"""The contract of mailboxes, by gRPC and by curl."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import mailboxes
from support.fleet import wait_until
from support.footprint import MIB
from support.mailboxes import Grpc, come_back, number, refused
from support.wire import query, refusal

by, rpc = mailboxes.by, mailboxes.rpc

DAY = 86400 * 10**6


@pytest.fixture
def mail(by, owner):
    return by(owner)


def test_a_pull_acknowledges_nothing_and_an_ack_removes_all_through_its_seq(mail):
    payloads = [b"", bytes(range(256)), "größer".encode()]
    seqs = [mail.append("jobs", each).seq for each in payloads]
    assert 0 < seqs[0] < seqs[1] < seqs[2] < 2**53

    first = mail.pull("jobs", max_envelopes=2)
    assert [(each.seq, each.payload, each.sender, each.delivery_count) for each in first] == [
        (seqs[0], payloads[0], "owner", 1),
        (seqs[1], payloads[1], "owner", 1),
    ]
    assert abs(first[0].received_unix_usec / 1e6 - time.time()) < 60
    assert first[0].expires_unix_usec - first[0].received_unix_usec == 7 * DAY
    assert [each.delivery_count for each in mail.pull("jobs")] == [2, 2, 1]
    assert mail.payloads("jobs", after_seq=seqs[1]) == payloads[2:]

    assert (mail.ack("jobs", seqs[1]), mail.ack("jobs", seqs[1])) == (2, 0)
    assert mail.sizes() == {"jobs": (1, len(payloads[2]))}
    # An ack beyond the last seq does not reach what comes later.
    assert mail.ack("jobs") == 1
    assert mail.append("jobs", b"later").seq > seqs[2]
    assert mail.payloads("jobs") == [b"later"]


def test_a_key_repeats_only_for_its_sender_and_mailbox_and_outlasts_the_ack(mail, by, join):
    first = mail.append("jobs", b"one", idempotency_key="k 1")
    again = mail.append("jobs", b"two", idempotency_key="k 1")
    assert (first.duplicate, again.duplicate, again.seq) == (False, True, first.seq)
    assert not by(join("node")).append("jobs", b"three", idempotency_key="k 1").duplicate
    assert not mail.append("other", idempotency_key="k 1").duplicate
    assert [(each.sender, each.payload) for each in mail.drain("jobs")] == [
        ("owner", b"one"),
        ("node", b"three"),
    ]

    assert mail.append("jobs", idempotency_key="k 1").seq == first.seq
    mail.call("Delete", mailbox="jobs")
    assert mail.append("jobs", idempotency_key="k 1").seq > first.seq


def test_only_the_account_reaches_its_mailboxes(mail, by, found, client):
    other, stranger = by(found("other")), by(client())
    mail.append("jobs", b"ours")
    assert (other.pull("jobs"), other.ack("jobs"), other.sizes()) == ([], 0, {})
    other.call("Delete", mailbox="jobs")
    other.append("jobs", b"theirs")
    assert {refused(each, "jobs") for each in (stranger.append, stranger.pull, stranger.ack)} == {
        "UNAUTHENTICATED"
    }
    assert (mail.payloads("jobs"), other.payloads("jobs")) == ([b"ours"], [b"theirs"])


def test_bad_requests_are_refused_and_store_nothing(mail):
    assert {refused(mail.append, name) for name in ("a b", "x" * 64, "-x", "a/b")} == {"INVALID_ARGUMENT"}
    assert refused(mail.pull, "a b") == refused(mail.ack, "a b") == "INVALID_ARGUMENT"
    assert {refused(mail.append, "jobs", bytes(size)) for size in (MIB + 1, 3 * MIB)} == {"LIMIT_EXCEEDED"}
    assert refused(mail.append, "jobs", ttl_seconds=7 * 86400 + 1) == "LIMIT_EXCEEDED"
    assert refused(mail.append, "jobs", idempotency_key="k" * 257) == "LIMIT_EXCEEDED"
    assert mail.sizes() == {}

    largest = os.urandom(MIB)
    mail.append("x" * 63, largest, ttl_seconds=7 * 86400, idempotency_key="k" * 256)
    assert mail.payloads("x" * 63, max_bytes=1) == [largest]


def test_a_mailbox_has_500_envelopes_and_a_pull_100(mail, rpc):
    seqs = [each.seq for each in rpc.fill([{"mailbox": "jobs", "payload": bytes(1000)}] * 499)]
    last = mail.append("jobs", idempotency_key="last").seq
    assert refused(mail.append, "jobs", idempotency_key="next") == "MAILBOX_FULL"
    assert mail.append("jobs", idempotency_key="last").seq == last

    assert [each.seq for each in mail.pull("jobs")] == seqs[:100]
    assert len(mail.pull("jobs", max_envelopes=101)) == 100
    bounded = mail.call("Pull", mailbox="jobs", max_bytes=10200)
    assert len(bounded.envelopes) == 9 and bounded.ByteSize() <= 10200

    mail.ack("jobs", seqs[0])
    assert not mail.append("jobs", idempotency_key="next").duplicate


def test_a_mailbox_has_8_mib_and_an_account_64_mib_and_256_mailboxes(mail, rpc, by, found):
    rpc.fill([{"mailbox": "0", "payload": bytes(MIB)}] * 8)
    assert refused(mail.append, "0", b"x") == "MAILBOX_FULL"
    assert len(rpc.pull("0")) == 1

    rpc.fill({"mailbox": str(1 + i // 8), "payload": bytes(MIB)} for i in range(56))
    assert refused(mail.append, "8", b"x") == "MAILBOX_FULL"
    mail.call("Delete", mailbox="0")

    rpc.fill({"mailbox": str(i), "payload": b"x"} for i in range(8, 257))
    assert refused(mail.append, "more") == "LIMIT_EXCEEDED"
    by(found("other")).append("more", b"x")
    mail.ack("256")
    mail.append("more")


def test_a_mailbox_remembers_its_last_1000_keys(mail, rpc):
    for start in 0, 500:
        rpc.fill({"mailbox": "jobs", "idempotency_key": str(i)} for i in range(start, start + 500))
        rpc.ack("jobs")
    assert mail.append("jobs", idempotency_key="0").duplicate
    mail.append("jobs", idempotency_key="1000")
    assert mail.append("jobs", idempotency_key="1").duplicate
    assert not mail.append("jobs", idempotency_key="0").duplicate


def test_an_expired_envelope_is_not_returned_and_takes_no_room(mail, rpc):
    rpc.fill([{"mailbox": "jobs", "ttl_seconds": 3600}] * 499)
    brief = mail.append("jobs", ttl_seconds=1).seq
    wait_until(lambda: not rpc.pull("jobs", after_seq=brief - 1))
    assert time.time() >= brief / 1e6 + 0.99
    mail.append("jobs", b"fits")
    assert mail.payloads("jobs", after_seq=brief - 1) == [b"fits"]


def test_a_pull_waits_for_the_next_envelope_or_its_time(bare_fleet, mail, rpc):
    old, started = mail.append("jobs", b"old").seq, time.monotonic()
    assert mail.pull("jobs", after_seq=old, wait_ms=200) == []
    assert time.monotonic() - started >= 0.2

    with ThreadPoolExecutor() as pool:
        pulls = [pool.submit(mail.payloads, "jobs", after_seq=old, wait_ms=10**9) for _ in range(2)]
        wait_until(lambda: number(bare_fleet, "waiting_pulls") == 2)
        rpc.append("other", b"not this")
        rpc.append("jobs", b"new")
        assert [each.result() for each in pulls] == [[b"new"]] * 2


def test_a_waiting_pull_ends_with_its_key_or_the_relay(bare_fleet, owner, mail, by, join):
    with ThreadPoolExecutor() as pool:
        pulls = [pool.submit(refused, each.pull, "jobs", wait_ms=25000) for each in (by(join("node")), mail)]
        wait_until(lambda: number(bare_fleet, "waiting_pulls") == 2)
        owner.call("Revoke", name="node")
        assert pulls[0].result() == "UNAUTHENTICATED"
        assert bare_fleet.relay["relay"].stop() == 0
        assert pulls[1].result() == "RELAY_DRAINING"


def test_a_restart_keeps_envelopes_counts_acks_and_keys(bare_fleet, owner, mail):
    seqs = [mail.append("jobs", each, idempotency_key=each.decode()).seq for each in (b"a", b"b", b"c")]
    mail.pull("jobs", max_envelopes=2)
    mail.ack("jobs", seqs[0])
    bare_fleet.relay["relay"].stop(signal.SIGKILL)
    come_back(bare_fleet, owner)

    assert [(each.seq, each.delivery_count) for each in mail.pull("jobs")] == [(seqs[1], 2), (seqs[2], 1)]
    assert mail.append("jobs", idempotency_key="a").seq == seqs[0]


def test_a_stream_answers_in_order_and_goes_on_after_a_refusal(rpc):
    keyed = {"mailbox": "jobs", "payload": b"x", "idempotency_key": "k"}
    first, bad, again, large = rpc.stream(
        [keyed, {"mailbox": "a b"}, keyed, {"mailbox": "jobs", "payload": bytes(MIB + 1)}]
    )
    assert (bad.refusal.code, again.seq, large.refusal.code) == (
        "INVALID_ARGUMENT",
        first.seq,
        "LIMIT_EXCEEDED",
    )

    responses = rpc.stream(
        [{"mailbox": "jobs"}, {"mailbox": "jobs", "payload": bytes(2 * MIB)}, {"mailbox": "jobs"}]
    )
    assert next(responses).seq > first.seq
    assert refusal(next, responses)[1] == "LIMIT_EXCEEDED"
    assert rpc.sizes() == {"jobs": (2, 1)}


def test_removing_an_account_leaves_nothing_of_its_mailboxes(bare_fleet, rpc, found):
    rpc.append("jobs", b"x", idempotency_key="k")
    rpc.pull("jobs")
    hook = rpc.create_hook()
    hook.post(b"x")
    bare_fleet.relay.ctl("relay", "remove", "acme")
    assert hook.post(b"x")[0] == 401
    assert Grpc(bare_fleet, found("acme")).sizes() == {}

    relay = bare_fleet.relay["relay"]
    relay.stop()
    for table in "mailboxes", "hooks", "envelopes", "deliveries", "receipts":
        assert query(relay.state, f"SELECT * FROM {table}") == []
