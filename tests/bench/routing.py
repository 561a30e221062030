"""The latency of routing, alone and while mailboxes sync and a large blob uploads. It needs no root."""

import contextlib
import subprocess
import threading
import time

from bench import blob, local, mailbox, report, routers

SECONDS, PAIRS = 2, 64
WARM_UP = 0.5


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


def route(server, *loads):
    with contextlib.ExitStack() as stack:
        for load in loads:
            stack.enter_context(load)
        time.sleep(WARM_UP)
        return server.route("ask", PAIRS, 256, seconds=SECONDS)


def measure():
    """Gives each case's rounds."""
    with local.relay() as fleet:
        file, ours, theirs = (
            blob.make_file(fleet, blob.MEBIBYTES),
            routers.enrol(fleet, "ours", PAIRS),
            routers.enrol(fleet, "theirs", PAIRS),
        )
        # The loads run in the account "ours".
        fleet.key_file = fleet.directory / "ours/hub"
        cases = {
            "Alone": lambda: route(ours),
            "With a blob": lambda: route(ours, uploading(fleet, *file)),
            "With mailboxes": lambda: route(ours, appending(fleet)),
            "With both": lambda: route(ours, uploading(fleet, *file), appending(fleet)),
            "With both in another account": lambda: route(theirs, uploading(fleet, *file), appending(fleet)),
        }
        return report.interleave(cases)


def ratios(results):
    alone = results["Alone"]
    return {
        (name,): report.Ratio.of(rounds, alone, "p99_us")
        for name, rounds in results.items()
        if rounds is not alone
    }


def table(results):
    lines = [
        [
            name,
            report.spread([each["p99_us"] / 1e3 for each in rounds], ".2f"),
            format(ratios(results).get((name,), "")),
            f"{report.median(rounds, 'p50_us') / 1e3:.2f}",
            f"{report.median(rounds, 'per_second'):,.0f}",
        ]
        for name, rounds in results.items()
    ]
    return report.markdown(["", "p99, ms", "To alone", "p50, ms", "Replies a second"], lines)
