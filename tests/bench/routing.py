"""The latency of routing, alone and while mailboxes sync and a large blob uploads. It needs no root."""

import contextlib
import json
import re
import statistics
import subprocess
import threading
import time

from bench import blob, mailbox
from support import wire

ROUNDS, SECONDS, PAIRS = 5, 2, 64
WARM_UP = 0.5


def enrol(fleet, account):
    """Makes an account with a hub and its nodes. Returns their key files, the hub's first."""
    directory, owner = fleet.directory / account, wire.Client(fleet)
    directory.mkdir()
    token = wire.parse_token(fleet.relay.ctl("relay", "init", "--account", account).stdout)
    owner.redeem(wire.ticket_of(token), "owner")

    def add(name, role):
        machine = wire.Client(fleet)
        with machine.connection:
            machine.redeem(owner.invite(name, role))
        (directory / name).write_text(
            re.sub(r"Bearer \w+", machine.authorization, fleet.key_file.read_text())
        )
        return directory / name

    with owner.connection:
        return [add("hub", "ROLE_HUB"), *(add(f"node{number}", "ROLE_NODE") for number in range(PAIRS))]


@contextlib.contextmanager
def appending(fleet):
    command = mailbox.load_command(fleet, seconds=600)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
            assert process.poll() is None
        finally:
            process.kill()


@contextlib.contextmanager
def uploading(fleet, path, name):
    """Puts the blob again and again. The last upload is cut."""
    command, is_over, statuses = (
        blob.curl_command(fleet, blob.blob_url(fleet, name), "--http1.1"),
        threading.Event(),
        [],
    )

    def repeat():
        while not is_over.is_set():
            blob.run([*command, "-XDELETE"])
            with subprocess.Popen([*command, "-T", path], stdout=subprocess.DEVNULL) as process:
                while process.poll() is None and not is_over.wait(0.02):
                    continue
                statuses.append(process.poll())
                process.kill()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
    assert statuses and not any(statuses)
    blob.run([*command, "-XDELETE"])


def route(key_files, *loads):
    with contextlib.ExitStack() as stack:
        for load in loads:
            stack.enter_context(load)
        time.sleep(WARM_UP)
        command = [mailbox.BUILD / "tests/bench/route-load", str(SECONDS), *key_files]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def measure():
    """Gives each case's rounds."""
    with mailbox.relay() as fleet:
        file, ours, theirs = (
            blob.make_file(fleet, blob.MEBIBYTES),
            enrol(fleet, "ours"),
            enrol(fleet, "theirs"),
        )
        # The loads run in the account "ours".
        fleet.key_file = ours[0]
        cases = {
            "Alone": lambda: route(ours),
            "With a blob": lambda: route(ours, uploading(fleet, *file)),
            "With mailboxes": lambda: route(ours, appending(fleet)),
            "With both": lambda: route(ours, uploading(fleet, *file), appending(fleet)),
            "With both in another account": lambda: route(theirs, uploading(fleet, *file), appending(fleet)),
        }
        rounds = [{name: run() for name, run in cases.items()} for _ in range(ROUNDS)]
    return {name: [each[name] for each in rounds] for name in cases}


def table(results):
    def milliseconds(rounds, figure):
        return [each[figure] / 1e3 for each in rounds]

    alone = statistics.median(milliseconds(results["Alone"], "p99_us"))
    lines = [["", "p99, ms", "To alone", "p50, ms", "Replies a second"], ["---"] * 5]
    for name, rounds in results.items():
        tails = milliseconds(rounds, "p99_us")
        tail, rate = statistics.median(tails), statistics.median(
            each["replies"] / each["seconds"] for each in rounds
        )
        lines.append([name, f"{tail:.2f} ({min(tails):.2f}–{max(tails):.2f})", f"{tail / alone:.2f}×"])
        lines[-1] += [f"{statistics.median(milliseconds(rounds, 'p50_us')):.2f}", f"{rate:,.0f}"]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
