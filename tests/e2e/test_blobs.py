"""The contracts of docs/blobs.md, through curl in both versions of HTTP and through stock gRPC."""

import json
import os
import random
import subprocess
import time

import pytest

from support import blobs
from support.blobs import CurlBlobs, GrpcBlobs, digest_of, name_of, path_of
from support.plain import VERSIONS
from support.fleet import TIMEOUT, wait_until
from support.footprint import MIB
from support.source import example_script
from support.wire import refusal, sha256

relay, rpc, http1 = blobs.relay, blobs.rpc, blobs.http1

DATA = random.Random(1).randbytes(3 * MIB + 17)
NAME = name_of(DATA)
DAY = 24 * 3600

NOT_FOUND, MISMATCH, GAP = "BLOB_NOT_FOUND", "BLOB_HASH_MISMATCH", "BLOB_UPLOAD_GAP"
TOO_MUCH = ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED")


@pytest.fixture(params=VERSIONS)
def web(request, bare_fleet, owner):
    return CurlBlobs(bare_fleet, owner.key, request.param)


def progress(answer):
    return answer.status, int(answer.headers["upload-offset"])


def age(relay, days):
    """Restarts the relay with every file that much older."""
    relay.daemon.stop()
    for path in relay.directory.iterdir():
        os.utime(path, (path.stat().st_mtime - days * DAY,) * 2)
    relay.start()


def test_what_curl_puts_comes_back_by_every_interface(web, rpc):
    for data in b"", b"x", DATA:
        answer = web.put(data)
        assert progress(answer) == (201, len(data))
        assert json.loads(answer.body).items() >= {"sha256": name_of(data), "complete": True}.items()
        assert web.get(data).body == rpc.get(name_of(data)) == data

    piped = DATA[1:]
    upload = web.curl.start(f"/v1/blobs/{name_of(piped).upper()}", "-T-")
    assert web.curl.finish(upload, piped).status == 201 and web.get(piped).body == piped


def test_what_grpc_puts_comes_back_whatever_the_size_of_its_messages(rpc):
    for data, chunk in (b"", 1), (DATA[:500], 1), (DATA, MIB):
        blob = rpc.put(data, chunk=chunk)
        assert (blob.complete, blob.size, blob.held) == (True, len(data), len(data))
        first, *rest = rpc.stream(name_of(data))
        assert first.blob == blob and b"".join(each.data for each in rest) == data
    assert refusal(rpc.put, DATA[1:], chunk=2 * MIB)[:2] == TOO_MUCH


def test_authorization_another_account_gets_the_answer_for_an_unknown_blob(
    bare_fleet, found, web, rpc, relay
):
    other = found("other")
    theirs, their_rpc = CurlBlobs(bare_fleet, other.key, web.curl.options[-1]), GrpcBlobs(other)

    def look():
        by_grpc = refusal(their_rpc.get, NAME), their_rpc.probe(DATA), their_rpc.list()
        return theirs.get(DATA), theirs.probe(DATA), theirs.put_part(DATA, 9, 99), *by_grpc

    before = look()
    assert before[0].refusal() == (404, NOT_FOUND) and before[3][:2] == ("NOT_FOUND", NOT_FOUND)
    web.put_part(DATA, 0, 99)
    assert look() == before
    web.put(DATA)
    assert look() == before

    # Knowing the hash is not holding the blob.
    assert theirs.send(path_of(DATA), bytes(len(DATA))).refusal() == (409, MISMATCH)
    assert theirs.put(DATA).status == 201 and (relay.directory / NAME).stat().st_nlink == 1
    their_rpc.delete(NAME)
    assert rpc.get(NAME) == DATA


def test_authorization_needs_a_key(bare_fleet, client, web):
    web.put(DATA)
    for key in None, os.urandom(32):
        stranger = CurlBlobs(bare_fleet, key, web.curl.options[-1])
        for answer in stranger.get(DATA), stranger.put(DATA), stranger.get(DATA, "-XDELETE"):
            assert answer.refusal() == (401, "UNAUTHENTICATED")
    assert refusal(GrpcBlobs(client()).get, NAME)[1] == "UNAUTHENTICATED"


def test_integrity_a_wrong_object_or_part_is_refused_and_not_kept(web, rpc, relay):
    spoilt = DATA[:-1] + bytes([DATA[-1] ^ 1])
    assert web.send(path_of(DATA), spoilt).refusal() == (409, MISMATCH)
    assert refusal(rpc.send, NAME, len(DATA), spoilt)[:2] == ("FAILED_PRECONDITION", MISMATCH)
    assert web.send(path_of(DATA), DATA, f"Content-Digest: {digest_of(b'')}").refusal() == (409, MISMATCH)
    assert relay.files() == {}

    web.put_part(DATA, 0, MIB)
    answer = web.put_part(DATA, MIB, 2 * MIB, sent=bytes(MIB))
    assert answer.refusal() == (409, MISMATCH) and progress(answer) == (409, MIB)
    for digest in {"sha256": sha256(b"")}, {"sha256": sha256(DATA[MIB : 2 * MIB]), "is_running": True}:
        assert refusal(rpc.put_part, DATA, MIB, 2 * MIB, **digest)[1] == MISMATCH
    assert web.put_part(DATA, 0, 5, sent=b"wrong").refusal() == (409, MISMATCH)
    assert web.send(path_of(DATA), spoilt).refusal() == (409, MISMATCH)
    assert list(relay.files().values()) == [MIB] and web.get(DATA).refusal() == (404, NOT_FOUND)

    # Each part is as its digest says, but the whole is not.
    part = {"offset": MIB, "length": len(DATA) - MIB, "sha256": sha256(spoilt[MIB:])}
    assert refusal(rpc.send, NAME, len(DATA), spoilt[MIB:], part)[1] == MISMATCH
    assert progress(web.probe(DATA)) == (202, 0) and relay.files() == {}
    assert relay.metric(f'blob_failures_total{{reason="{MISMATCH}"}}') == 9


def test_integrity_a_whole_object_takes_the_place_of_wrong_parts(web, rpc, relay):
    rpc.send(NAME, len(DATA), b"wrong", {"length": 5, "sha256": sha256(b"wrong")})
    assert web.put(DATA).status == 201 and relay.files() == {NAME: len(DATA)}
    assert web.send(path_of(DATA), b"short").refusal() == (409, MISMATCH)


def test_integrity_reads_carry_etag_and_repr_digest_and_no_browser_renders_them(web):
    page = b"<html><script>alert(1)</script>"
    web.send(path_of(page), page, "Content-Type: text/html")
    for options, status in ([], 200), (["-I"], 200), (["-r1-2"], 206):
        answer = web.get(page, *options)
        assert (
            answer.status == status
            and answer.headers.items()
            >= {
                "etag": f'"{name_of(page)}"',
                "repr-digest": digest_of(page),
                "content-type": "application/octet-stream",
                "content-disposition": "attachment",
                "x-content-type-options": "nosniff",
                "content-security-policy": "default-src 'none'; sandbox",
            }.items()
        )

    assert web.get(page, "-I").headers["content-length"] == str(len(page))
    assert web.get(page, f'-HIf-None-Match: "a", W/"{name_of(page)}"').status == 304
    assert web.get(page, '-HIf-None-Match: "a"').body == page


def test_range_reads(web, rpc):
    rpc.put(DATA)
    size = len(DATA)
    for asked, start, end in [
        ("0-0", 0, 1),
        ("70000-2000000", 70000, 2000001),
        (f"{size - 5}-", size - 5, size),
        ("-7", size - 7, size),
        (f"3-{10**30}", 3, size),
    ]:
        answer = web.get(DATA, f"-HRange: bytes={asked}")
        assert (answer.status, answer.headers["content-range"]) == (206, f"bytes {start}-{end - 1}/{size}")
        assert answer.body == rpc.get(NAME, offset=start, length=end - start) == DATA[start:end]

    for options in ["-r0-1,5-6"], ["-HRange: bytes=5-4"], ["-r0-1", '-HIf-Range: "other"']:
        assert web.get(DATA, *options).status == 200
    answer = web.get(DATA, f"-r{size}-")
    assert (
        answer.refusal() == (416, "INVALID_ARGUMENT")
        and answer.headers["content-range"] == f"bytes */{size}"
    )
    assert refusal(rpc.get, NAME, offset=size + 1)[1] == "INVALID_ARGUMENT"
    assert rpc.get(NAME, offset=size - 1, length=2**64 - 1) == DATA[-1:]


def test_resumed_uploads_parts_are_idempotent_and_a_gap_tells_where_to_resume(web, rpc, relay):
    assert progress(web.probe(DATA)) == (202, 0)
    for _ in range(2):
        assert progress(web.put_part(DATA, 0, MIB)) == (202, MIB)

    answer = web.put_part(DATA, MIB + 1, len(DATA))
    assert answer.refusal() == (409, GAP) and progress(answer) == (409, MIB)
    assert refusal(rpc.put_part, DATA, MIB + 1, MIB + 2)[:2] == ("OUT_OF_RANGE", GAP)

    assert rpc.put_part(DATA, 5, 2 * MIB, sha256=sha256(DATA[: 2 * MIB]), is_running=True).held == 2 * MIB
    relay.daemon.kill()
    relay.start()
    assert progress(web.probe(DATA)) == (202, 2 * MIB)
    assert progress(web.put_part(DATA, 2 * MIB - 1, 3 * MIB)) == (202, 3 * MIB)

    web.file.write_bytes(DATA)
    assert progress(web.get(DATA, "-T", web.file, "-C", str(3 * MIB))) == (201, len(DATA))
    assert progress(web.probe(DATA)) == (200, len(DATA)) and web.get(DATA).body == DATA


def test_resumed_uploads_any_order_of_parts_gives_what_a_model_does(rpc):
    for seed in range(5):
        choose, held = random.Random(seed), 0
        data = choose.randbytes(choose.choice([50, 700_000]))
        while held < len(data):
            start = choose.choice([held, choose.randint(0, held), choose.randrange(held, len(data))])
            end = min(start + choose.randint(1, len(data) // 2), len(data))
            if start > held:
                assert refusal(rpc.put_part, data, start, end)[1] == GAP
            elif choose.random() < 0.2:
                assert refusal(rpc.put_part, data, start, end, sha256=bytes(32))[1] == MISMATCH
            else:
                held = max(held, end)
                assert rpc.put_part(data, start, end).held == held
            assert rpc.probe(data).held == held
        assert rpc.get(name_of(data)) == data


def test_resumed_uploads_the_manuals_script_works(bare_fleet, owner, relay, rpc, tmp_path):
    script, data = example_script("blobs.md"), DATA * 3
    (tmp_path / "file").write_bytes(data)
    rpc.put_part(data, 0, 5)
    key_file, url = tmp_path / "key", f"https://127.0.0.1:{bare_fleet.port}"
    key_file.write_text(
        f'header = "Authorization: {owner.authorization}"\ncacert = {relay.daemon.state}/tls.crt\n'
    )
    command = ["sh", "-ec", script, "put", key_file, url + path_of(data), tmp_path / "file"]
    subprocess.run(command, env={"PATH": "/usr/bin:/bin"}, check=True, timeout=TIMEOUT)
    assert rpc.get(name_of(data)) == data


def test_concurrent_uploads_of_one_blob_all_succeed(web, relay):
    web.file.write_bytes(DATA)
    uploads = [web.curl.start(path_of(DATA), "-T", web.file) for _ in range(6)]
    assert sorted(web.curl.finish(each).status for each in uploads) == [200] * 5 + [201]
    assert relay.files() == {NAME: len(DATA)} and web.get(DATA).body == DATA


def test_concurrent_uploads_a_silent_one_lets_another_go_first(http1, rpc, relay):
    silent = http1().begin_put(DATA, MIB)
    wait_until(lambda: any(relay.files().values()))
    assert rpc.probe(DATA).held == 0 and rpc.put(DATA).complete
    assert silent.send(DATA[MIB:]).answer()[0] == 200 and rpc.get(NAME) == DATA


def test_concurrent_uploads_one_that_was_not_caught_up_with_is_told_where_to_resume(http1, rpc, relay):
    silent = http1().begin_put(DATA, MIB)
    wait_until(lambda: any(relay.files().values()))
    assert rpc.put_part(DATA, 0, 5).held == 5
    status, headers, _ = silent.answer()
    assert (status, headers["nfltr-error"], headers["upload-offset"]) == (409, GAP, "5")
    assert rpc.put_part(DATA, 5, len(DATA)).complete


def test_putting_a_held_blob_only_refreshes_it(web, relay, http1):
    web.put(DATA)
    file, received = (relay.directory / NAME).stat().st_ino, relay.metric("blob_received_bytes_total")
    assert progress(web.put(DATA)) == progress(web.put_part(DATA, 9, 99)) == (200, len(DATA))

    assert b'"complete":true' in web.send(path_of(DATA), DATA, "Expect: 100-continue").body
    patient = http1()
    patient.send(patient.head("PUT", path_of(DATA), f"Content-Length: {len(DATA)}", "Expect: 100-continue"))
    assert patient.answer()[0] == 200
    assert (file, received) == (
        (relay.directory / NAME).stat().st_ino,
        relay.metric("blob_received_bytes_total"),
    )


def test_expiry_every_put_refreshes_and_the_rest_lapses(web, relay, owner, client):
    kept, lapsing, kept_part, lapsing_part = b"kept", b"lapsing", b"kept part", b"lapsing part"
    expires_at = json.loads(web.put(kept).body)["expires_at"]
    assert abs(expires_at - time.time() - 7 * DAY) < 60
    web.put(lapsing)
    for data in kept_part, lapsing_part:
        web.put_part(data, 0, 2)

    age(relay, 4)
    assert int(web.get(kept).headers["nfltr-expires-at"]) == expires_at - 4 * DAY
    assert json.loads(web.put(kept).body)["expires_at"] >= expires_at
    assert web.get(lapsing).status == 200 and progress(web.probe(kept_part)) == (202, 2)

    age(relay, 4)
    rpc = GrpcBlobs(client(owner.key))
    assert web.get(lapsing).refusal() == (404, NOT_FOUND) and rpc.get(name_of(kept)) == kept
    assert {each.sha256 for each in rpc.list().blobs} == {name_of(kept), name_of(kept_part)}
    wait_until(lambda: len(relay.files()) == 2)

    relay.configure(BlobRetention="0.3s")
    assert rpc.put(b"brief").expires_at < time.time() + 2
    wait_until(lambda: relay.metric("blobs_expired_total") == 5)
    assert relay.files() == {} and rpc.list().used_bytes == 0


def test_size_limits_of_a_part_and_of_an_object(web, rpc, relay):
    def announce(span, total):
        headers = f"-HContent-Range: bytes {span}/{total}", f"-HContent-Digest: {digest_of(b'')}"
        return web.curl.finish(web.curl.start(path_of(DATA), "-T-", *headers), b"").refusal()

    too_much, too_short = (413, "LIMIT_EXCEEDED"), (400, "INVALID_ARGUMENT")
    assert announce(f"0-{64 * MIB}", 1024 * MIB) == announce("0-1", 1024 * MIB + 1) == too_much
    assert announce(f"0-{64 * MIB - 1}", 1024 * MIB) == too_short
    assert announce("*", 1024 * MIB + 1) == announce("*", 10**30) == too_much
    assert (
        refusal(rpc.send, NAME, 100 * MIB, b"", {"length": 64 * MIB + 1, "sha256": bytes(32)})[:2]
        == TOO_MUCH
    )
    assert refusal(rpc.send, NAME, 2**64 - 1, b"")[:2] == TOO_MUCH

    relay.configure(BlobSizeMax="1M")
    assert web.put(DATA).refusal() == too_much and refusal(rpc.put, DATA[: MIB + 1])[:2] == TOO_MUCH
    assert web.curl.finish(web.curl.start(path_of(DATA), "-T-"), DATA).refusal() == too_much
    assert web.put(DATA[:MIB]).status == 201 and list(relay.files()) == [name_of(DATA[:MIB])]


def test_size_limits_a_transfer_fails_only_if_it_moves_no_bytes(http1, rpc, relay):
    large = DATA * 4
    rpc.put(large)
    relay.configure(BlobStallTimeout="1s")

    writer, reader, slow = (
        http1().begin_put(DATA, MIB),
        http1(receive_buffer=4096),
        http1().begin_put(b"slow one", 0),
    )
    reader.send(reader.head("GET", path_of(large)))
    unread = rpc.stream(name_of(large))
    for byte in b"slow one":
        time.sleep(0.2)
        slow.send(bytes([byte]))

    assert slow.answer()[0] == 201 and writer.refusal() == (408, "BLOB_STALLED")
    relay.await_transfers(0)
    assert len(reader.answer()[2]) < len(large) and refusal(list, unread)[0] != "OK"
    assert set(relay.files()) == {name_of(large), name_of(b"slow one")}


def test_quota_counts_unfinished_uploads_until_they_are_deleted(web, rpc, relay, found):
    relay.configure(BlobQuota="4M")
    web.put_part(DATA, 0, 1)
    filler = bytes(4 * MIB - len(DATA))
    assert web.put(filler + b"x").refusal() == (413, "LIMIT_EXCEEDED")
    assert web.curl.finish(web.curl.start(path_of(DATA[1:]), "-T-"), DATA[1:]).status == 413
    assert web.put(filler).status == 201 and refusal(rpc.put, b"x")[:2] == TOO_MUCH
    assert GrpcBlobs(found("other")).put(DATA).complete

    listing = web.curl("/v1/blobs").json()
    assert (listing["used_bytes"], listing["quota_bytes"]) == (4 * MIB, 4 * MIB)
    assert {each["sha256"]: each["held"] for each in listing["blobs"]} == {
        NAME: 1,
        name_of(filler): len(filler),
    }
    assert web.put(DATA).status == 201

    for _ in range(2):
        assert web.get(DATA, "-XDELETE").status == 200
    assert web.get(DATA).refusal() == (404, NOT_FOUND) and rpc.put(b"x").complete

    relay.configure(BlobQuota=0)
    assert web.get(b"x").refusal() == (501, "UNIMPLEMENTED")


def test_quota_counts_a_deleted_blob_until_it_has_been_read(http1, rpc):
    large = DATA * 4
    rpc.put(large)
    reader = http1(receive_buffer=65536)
    assert reader.send(reader.head("GET", path_of(large))).answer_head()[0] == 200
    rpc.delete(name_of(large))
    assert rpc.list().used_bytes == len(large) and not rpc.list().blobs
    assert reader.input.read(len(large)) == large
    wait_until(lambda: rpc.list().used_bytes == 0)


def test_bad_requests_say_what_is_wrong(web, rpc, relay):
    for path, headers, hint in [
        ("/v1/blobs/abc", [], "sha256sum"),
        ("/v1/blobs/..%2f..%2frelay.db", [], "sha256sum"),
        (path_of(DATA), ["Content-Range: 0-4/9"], "FIRST-LAST/TOTAL"),
        (path_of(DATA), ["Content-Range: bytes 5-9/9"], "within the object"),
        (path_of(DATA), ["Content-Range: bytes 0-4/9"], "needs its SHA-256"),
        (path_of(DATA), ["Content-Range: bytes 0-8/9"], "must agree"),
        (path_of(DATA), ["Content-Range: bytes */9"], "no body"),
        (path_of(DATA), [f"Content-Digest: sha-256={NAME}"], "BASE64"),
    ]:
        answer = web.send(path, b"bytes", *headers)
        assert answer.refusal() == (400, "INVALID_ARGUMENT") and hint in answer.body.decode()

    for size in 4, 6:
        assert refusal(rpc.send, name_of(b"bytes"), size, b"bytes")[1] == "INVALID_ARGUMENT"
    assert refusal(rpc.call, "stream_unary", "Put", iter([]))[1] == "INVALID_ARGUMENT"
    relay.await_transfers(0)
    assert relay.files() == {}
