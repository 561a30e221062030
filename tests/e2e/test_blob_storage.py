"""Blobs through crashes, on bad and full disks, and under greedy clients."""

import os
import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from glob import glob

import grpc
import pytest

from support import blobs, http2
from support.blobs import GrpcBlobs, name_of, path_of
from support.disks import SmallDisk
from support.fleet import TIMEOUT, wait_until
from support.footprint import MIB, forgo_quarantine, memory
from support.preload import preload_faults
from support.wire import refusal

relay, rpc, http1 = blobs.relay, blobs.rpc, blobs.http1

DATA = random.Random(2).randbytes(MIB)
NAME = name_of(DATA)


@pytest.fixture
def again(client, owner):
    """Gives a new connection, for a relay that has been restarted."""
    return lambda: GrpcBlobs(client(owner.key))


@pytest.fixture
def plan(relay):
    plan = preload_faults(relay.daemon)
    relay.daemon.stop()
    relay.start()
    return plan


def test_a_crash_at_any_write_or_sync_keeps_what_was_acknowledged(relay, plan, again):
    n_crashes = 0
    for suffix in ".new", ".part", "/acme":
        for nth in range(1, 20):
            data, rpc, held = f"{suffix}{nth}".encode().ljust(30), again(), 0
            plan.write_text(f"crash {suffix} {nth}")
            try:
                for end in 10, 20, 30:
                    held = rpc.put_part(data, held, end).held
            except grpc.RpcError:
                assert relay.daemon.process.wait(TIMEOUT) == -signal.SIGKILL
            plan.unlink()
            relay.daemon.kill()
            relay.start()

            rpc = again()
            now = rpc.probe(data)
            assert now.held in (held, held + 10) and now.complete == (now.held == 30)
            assert rpc.put_part(data, min(now.held, 29), 30).complete and rpc.get(name_of(data)) == data
            if held == 30:
                break
            n_crashes += 1

    # Each of three parts is written, synced, and synced under its new name.
    assert n_crashes == 9 and all(len(name) == 64 for name in relay.files())


def test_a_start_clears_away_what_a_crash_has_left(relay, rpc, again):
    short, doubled = DATA[1:], DATA[2:]
    for data in DATA, short:
        rpc.put_part(data, 0, 100)
    rpc.put(doubled)
    relay.daemon.kill()

    with (relay.directory / f"{NAME}.{MIB}.100.part").open("ab") as part:
        part.write(bytes(2 * MIB))
    os.truncate(relay.directory / f"{name_of(short)}.{len(short)}.100.part", 99)
    for name in f"{NAME}.new", f"{name_of(doubled)}.{len(doubled)}.1.part", "notes":
        (relay.directory / name).write_bytes(b"x")
    relay.start()

    rpc = again()
    assert rpc.probe(short).held == 0 and rpc.put_part(DATA, 100, MIB).complete
    assert relay.files() == {NAME: MIB, name_of(doubled): len(doubled), "notes": 1}


def test_nothing_is_acknowledged_if_a_write_or_sync_fails(relay, plan, again):
    rpc = again()
    rpc.put_part(DATA, 0, 100)
    for fault, code in ("sync", "internal"), ("quota", "storage_full"):
        plan.write_text(f"{fault} .part 1")
        assert refusal(rpc.put_part, DATA, 100, MIB)[1] == code and list(relay.files().values()) == [100]

    plan.write_text("sync /acme 1")
    assert refusal(rpc.put_part, DATA, 100, MIB)[0] == "UNAVAILABLE"
    assert relay.daemon.process.wait(TIMEOUT) == 1 and "Cannot sync" in relay.daemon.log()
    plan.unlink()
    relay.start()
    assert again().get(NAME) == DATA


def test_a_blob_whose_file_is_gone_or_short_is_never_served_as_whole(relay, rpc, http1):
    rpc.put(DATA)
    os.truncate(relay.directory / NAME, MIB // 2)
    assert refusal(rpc.get, NAME)[1] == "internal"
    reader = http1()
    _, headers, body = reader.send(reader.head("GET", path_of(DATA))).answer()
    assert len(body) < int(headers["content-length"]) == MIB

    (relay.directory / NAME).unlink()
    assert refusal(rpc.get, NAME)[1] == "BLOB_NOT_FOUND"
    assert rpc.put(DATA).complete and rpc.get(NAME) == DATA


def test_blobs_leave_room_on_the_disk_for_the_database(bare_fleet, relay, owner, again):
    state, copy = relay.daemon.state, bare_fleet.directory / "copy"
    relay.daemon.stop()
    shutil.copytree(state, copy)
    disk = SmallDisk(state, 16)
    shutil.copytree(copy, state, dirs_exist_ok=True)
    relay.start()
    relay.configure(BlobKeepFree="8M")

    rpc, full = again(), ("RESOURCE_EXHAUSTED", "storage_full")
    assert rpc.put(DATA * 6).complete and refusal(rpc.put, DATA * 3)[:2] == full
    assert disk.free() >= 8 * MIB and rpc.client.invite("node")

    relay.configure(BlobKeepFree=0)
    with disk.full():
        assert refusal(rpc.put, DATA)[:2] == full and rpc.get(name_of(DATA * 6)) == DATA * 6
        rpc.delete(name_of(DATA * 6))
        assert rpc.put(DATA).complete and list(relay.files()) == [NAME]
    relay.daemon.stop()
    disk.unmount()


def test_removing_an_account_removes_its_blobs(bare_fleet, found, relay, rpc, http1):
    other = GrpcBlobs(found("other"))
    other.put(DATA)
    rpc.put(DATA)
    writer = http1().begin_put(DATA * 2, MIB)
    wait_until(lambda: len(relay.files()) == 2)

    copy = shutil.copytree(relay.directory, bare_fleet.directory / "copy")
    bare_fleet.relay.ctl("relay", "remove", "acme")
    assert not relay.directory.exists() and writer.refusal() == (401, "UNAUTHENTICATED")
    heir = GrpcBlobs(found("acme"))
    assert heir.list().used_bytes == 0 and heir.put(b"new").complete and other.get(NAME) == DATA

    # As if the relay had died between its database and its files.
    bare_fleet.relay.ctl("relay", "remove", "acme")
    relay.daemon.stop()
    copy.rename(relay.directory)
    relay.start()
    assert not relay.directory.exists() and relay.metric("blobs") == 1


def test_a_stopping_relay_ends_its_transfers(relay, rpc, http1):
    rpc.put(DATA * 12)
    writer, reader = http1().begin_put(DATA, MIB - 1), rpc.stream(name_of(DATA * 12))
    next(reader)
    relay.await_transfers(2)
    relay.daemon.process.terminate()
    assert writer.refusal() == (503, "RELAY_DRAINING") and refusal(list, reader)[1] == "RELAY_DRAINING"
    assert relay.daemon.process.wait(TIMEOUT) == 0 and len(relay.files()) == 1


def test_an_account_holds_ten_thousand_blobs_and_lists_them_in_pages(relay, rpc, again):
    rpc.put(b"")
    relay.daemon.stop()
    for number in range(9998):
        os.link(relay.directory / name_of(b""), relay.directory / f"{number:064x}")
    relay.start()

    rpc = again()
    assert rpc.put_part(DATA, 0, 1).held == 1 and "10000 blobs" in refusal(rpc.put, b"x")[2]
    assert rpc.put_part(DATA, 1, MIB).complete

    names, page = [], None
    while not page or page.has_more:
        page = rpc.list(names[-1] if names else "")
        names += [each.sha256 for each in page.blobs]
    assert names == sorted(os.listdir(relay.directory)) and len(page.blobs) == 1000
    rpc.delete(NAME)
    assert rpc.put(b"x").complete


def test_a_large_blob_passes_in_flat_memory(bare_fleet, relay, again, http1):
    forgo_quarantine(bare_fleet.relay, "relay")
    rpc, large = again(), DATA * 64
    rpc.put(DATA)
    before = memory(relay.daemon)

    connection = http1().begin_put(large, 0).send(large)
    assert connection.answer()[0] == 201 and rpc.get(name_of(large)) == large
    assert connection.send(connection.head("GET", path_of(large))).answer()[2] == large
    rpc.delete(name_of(large))
    assert rpc.put(large).complete
    assert memory(relay.daemon) - before < 40 * MIB


def test_an_upload_without_a_window_is_held_back_while_it_waits(bare_fleet, relay, owner, http1):
    forgo_quarantine(bare_fleet.relay, "relay")
    large, peer, other = DATA * 64, http2.RawClient(bare_fleet.port, owner.key), http1()
    fields = {":method": "PUT", ":scheme": "https", ":authority": "relay", ":path": path_of(large)}
    fields |= {"authorization": f"Bearer {owner.key.hex()}", "content-length": str(len(large))}
    frames = [http2.frame(http2.DATA, 1, large[at : at + 16384]) for at in range(0, len(large), 16384)]
    peer.send(http2.headers(1, fields), *frames[:24])
    while int.from_bytes(peer.expect(http2.WINDOW_UPDATE, 1)[3], "big") < len(large):
        continue

    # It falls silent, so it loses its turn and nothing takes its data.
    other.send(other.head("PUT", path_of(large), f"Content-Length: {len(large)}", "Expect: 100-continue"))
    assert other.answer_head()[0] == 100
    before = memory(relay.daemon)
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(peer.send, *frames[24:], http2.frame(http2.DATA, 1, flags=http2.END_STREAM))
        assert wait([rest], 0.5).not_done and memory(relay.daemon) - before < 4 * MIB
        assert other.send(large).answer()[0] == 201
        rest.result()
    assert b'"complete":true' in peer.expect(http2.DATA, 1)[3]


def test_transfers_that_hang_are_bounded_and_leave_nothing(bare_fleet, relay, owner, client, found):
    helper, other = client(), found("other")
    helper.redeem(owner.invite("helper"))
    forgo_quarantine(bare_fleet.relay, "relay")
    rpcs = [GrpcBlobs(client(each.key)) for each in (owner, helper)]
    name = rpcs[0].put(DATA * 8).sha256
    rpcs[1].list()
    before = memory(relay.daemon)

    def n_open():
        return sum(
            os.path.realpath(fd).endswith(name) for fd in glob(f"/proc/{relay.daemon.process.pid}/fd/*")
        )

    # Readers without a window.
    greedy = [http2.RawClient(bare_fleet.port, each.key, window=0) for each in (owner, helper)]
    for peer in greedy:
        for _ in range(128):
            peer.send(peer.call("/nfltr.blob.v1.Blobs/Get"))
            peer.send(http2.message(peer.stream, blobs.blob_pb.GetRequest(sha256=name), 1))
    wait_until(lambda: n_open() == 256)

    assert "256 blob transfers" in refusal(rpcs[0].put, DATA)[2]
    assert GrpcBlobs(client(other.key)).put(DATA).complete
    assert memory(relay.daemon) - before < 128 * MIB
    for peer in greedy:
        peer.close()
    relay.await_transfers(0)
    assert n_open() == 0
