"""Mailboxes under crashes, full and failing disks, restores and floods."""

import itertools
import random
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPException

import pytest

from support import http2, mailboxes
from support.disks import SmallDisk
from support.fleet import wait_until
from support.footprint import KIB, MIB, forgo_quarantine, memory
from support.mailboxes import SERVICE, Grpc, Refused, come_back, mailbox_pb, n_commits, number, refused
from support.preload import preload_faults

rpc = mailboxes.rpc


def test_sigkill_under_load_loses_nothing_acknowledged_and_repeats_nothing_keyed(bare_fleet, owner, rpc):
    relay, hook, dice, is_over = (
        bare_fleet.relay["relay"],
        rpc.create_hook(),
        random.Random(1),
        threading.Event(),
    )
    sent, got = {name: {} for name in ("a", "b", "c", "d", hook.mailbox)}, {}

    def persist(function, *arguments, **options):
        for _ in range(1000):
            with suppress(Refused, OSError, HTTPException):
                return function(*arguments, **options)
            time.sleep(0.01)
        return function(*arguments, **options)

    def post(body):
        if list(hook.post_many([body], headers=lambda _: {"Idempotency-Key": body})) != [200]:
            raise Refused

    def produce(name):
        for key in itertools.takewhile(lambda _: not is_over.is_set(), map(str, range(400))):
            if name == hook.mailbox:
                sent[name][key] = persist(post, key.encode())
            else:
                sent[name][key] = persist(rpc.append, name, key.encode(), idempotency_key=key).seq

    def read(name):
        """As a hub does: the cursor first, then the ack."""
        mine = got.setdefault(name, [])
        for each in persist(rpc.pull, name, after_seq=mine[-1].seq if mine else 0):
            mine.append(each)
        persist(rpc.ack, name, mine[-1].seq if mine else 0)

    with ThreadPoolExecutor(len(sent)) as pool:
        producers = [pool.submit(produce, name) for name in sent]
        try:
            for _ in range(6):
                goal = sum(map(len, sent.values())) + dice.randrange(20, 100)
                read(dice.choice(list(sent)))
                wait_until(lambda: sum(map(len, sent.values())) >= goal or producers[0].done())
                relay.kill()
                come_back(bare_fleet, owner)
        finally:
            is_over.set()
        for each in producers:
            each.result()

    for name, seqs in sent.items():
        for _ in range(5):
            read(name)
        assert [each.payload.decode() for each in got[name]] == list(seqs) != []
        assert name == hook.mailbox or [each.seq for each in got[name]] == list(seqs.values())


def test_nothing_is_answered_or_pulled_before_its_sync(bare_fleet, owner, rpc):
    relay = bare_fleet.relay["relay"]
    plan = preload_faults(relay)
    relay.stop()
    come_back(bare_fleet, owner)
    rpc.append("other")

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(refused, rpc.pull, "jobs", wait_ms=25000)
        wait_until(lambda: number(bare_fleet, "waiting_pulls") == 1)
        plan.write_text("sync -wal 1")
        assert (refused(rpc.append, "jobs"), waiting.result()) == (None, None)
    assert relay.process.wait() != 0


def test_appends_that_are_ready_together_share_a_sync(bare_fleet, rpc):
    before = n_commits(bare_fleet)
    with closing(http2.RawClient(bare_fleet.port, rpc.client.key)) as raw:
        start = raw.call(f"/{SERVICE.full_name}/AppendStream")
        raw.send(start, http2.message(1, mailbox_pb.AppendRequest(mailbox="jobs")) * 500)
        wait_until(lambda: number(bare_fleet, "envelopes") == 500)
    assert n_commits(bare_fleet) - before < 250


@pytest.fixture
def disk(bare_fleet):
    """The relay's state, if this comes before the fixtures that start it."""
    path, make_machine = bare_fleet.directory / "disk", bare_fleet.machine
    path.mkdir()
    disk = SmallDisk(path, 32)

    def machine(name):
        made = make_machine(name)
        (made.directory / "state").rmdir()
        (made.directory / "state").symlink_to(path)
        return made

    bare_fleet.machine = machine
    yield disk
    disk.unmount()


@pytest.mark.parametrize("size", [3 * KIB, MIB])
def test_a_full_disk_is_a_typed_error_and_acks_free_space(disk, bare_fleet, owner, rpc, size):
    hook, n = rpc.create_hook(), min(400, 6 * MIB // size)
    rpc.fill([{"mailbox": "jobs", "payload": bytes(size)}] * n)
    # After a restart the log is at its smallest.
    bare_fleet.relay["relay"].stop()
    come_back(bare_fleet, owner)
    rpc.sizes()

    with disk.full():
        requests = [
            {"mailbox": "more", "payload": bytes(30 * KIB), "idempotency_key": str(i)} for i in range(40)
        ]
        outcomes = [each.refusal.code for request in requests for each in rpc.stream([request])]
        assert set(outcomes) <= {"", "storage_full"} and outcomes[-1] == "storage_full"
        assert refused(rpc.call, "Append", **requests[-1]) == "storage_full"
        assert hook.post(bytes(60 * KIB))[0] == 507

        assert len(rpc.drain("jobs")) == n
        assert not rpc.call("Append", **requests[-1]).duplicate
        assert hook.post(bytes(60 * KIB))[0] == 200
        assert rpc.pull(hook.mailbox)[0].dropped_before == 1
        assert rpc.sizes()["more"][0] == outcomes.count("") + 1


def test_seq_goes_on_rising_after_each_restore(bare_fleet, owner, rpc):
    relay, file, hook = bare_fleet.relay, bare_fleet.directory / "relay.tar.gz", rpc.create_hook("github")
    rpc.append("jobs", b"saved")
    relay.ctl("backup", file)

    for _ in range(2):
        cursor = rpc.fill([{"mailbox": "jobs"}] * 400)[-1].seq
        relay["relay"].stop()
        relay.ctl("restore", "--force", file)
        come_back(bare_fleet, owner)
        rpc.append("jobs", b"new")
        assert rpc.payloads("jobs") == [b"saved", b"new"]
        assert rpc.payloads("jobs", after_seq=cursor) == [b"new"]
        assert hook.post(b"x")[2]["seq"] > cursor


@pytest.fixture
def growth(bare_fleet, owner):
    """Gives a function that tells how far the relay's memory has grown."""
    relay = forgo_quarantine(bare_fleet.relay, "relay")
    relay.kill()
    come_back(bare_fleet, owner)
    owner.call("Identify")
    before = memory(relay)
    return lambda: memory(relay) - before


def test_a_full_account_stays_on_the_disk(rpc, growth):
    rpc.fill({"mailbox": str(i // 8), "payload": bytes(MIB)} for i in range(64))
    assert sum(len(rpc.drain(str(i))) for i in range(8)) == 64
    assert growth() < 32 * MIB


def test_pulls_that_are_never_read_cost_no_more_than_an_accounts_share(bare_fleet, rpc, growth, found):
    other = Grpc(bare_fleet, found("other"))
    rpc.fill([{"mailbox": "jobs", "payload": bytes(MIB - KIB)}] * 2)
    with closing(http2.RawClient(bare_fleet.port, rpc.client.key, window=0)) as raw:
        for _ in range(250):
            start = raw.call(f"/{SERVICE.full_name}/Pull")
            raw.send(
                start, http2.message(raw.stream, mailbox_pb.PullRequest(mailbox="jobs"), http2.END_STREAM)
            )
        other.append("jobs")
        wait_until(lambda: number(bare_fleet, "envelopes_delivered_total") == 500)
    assert growth() < 350 * MIB


def test_a_stream_whose_answers_are_not_read_is_not_read_either(bare_fleet, rpc, growth):
    request = mailbox_pb.AppendRequest(mailbox="no name").SerializeToString()
    chunk = (struct.pack(">BI", 0, len(request)) + request) * 1000
    with closing(http2.RawClient(bare_fleet.port, rpc.client.key, window=0)) as raw:
        raw.send(raw.call(f"/{SERVICE.full_name}/AppendStream"), http2.frame(http2.DATA, 1, chunk) * 30)
        raw.sync()
        # Each of these queues behind what the stream has submitted, and so lets it go one step on.
        for _ in range(100):
            rpc.sizes()
        assert 0 < number(bare_fleet, 'appends_total{outcome="refused"}') < 1000
    assert growth() < 8 * MIB


def test_forged_posts_take_little_memory_and_none_of_the_rate(bare_fleet, rpc, growth):
    hook = rpc.create_hook("github")
    assert hook.post(bytes(24 * MIB), secret="wrong")[0] == 401
    for _ in range(11):
        with closing(http2.RawClient(bare_fleet.port)) as raw:
            fields = {
                ":method": "POST",
                ":scheme": "https",
                ":authority": "relay",
                ":path": f"/hooks/{hook.id}",
            }
            fields["x-hub-signature-256"] = "sha256=" + "0" * 64
            raw.send(*(http2.headers(1 + 2 * i, fields, http2.END_STREAM) for i in range(60)))
            raw.expect(http2.HEADERS, 119)
    assert hook.post(b"x")[0] == 200
    assert rpc.pull(hook.mailbox)[0].dropped_before == 0
    assert rpc.hooks()[hook.id].failed_authentications == 661
    assert growth() < 8 * MIB
