"""A share beside a direct connection to the same nginx. It needs no root."""

import statistics
import subprocess
import time

from bench import blob, report
from bench.mailbox import free_port, relay

ROUNDS = 5
N_REQUESTS = 1000


def time_of(command):
    start = time.perf_counter()
    blob.run(command)
    return time.perf_counter() - start


def one_round(url, version, large):
    curl = ["curl", "-qfksS", "--noproxy", "*", "--tls13-ciphers", "TLS_AES_128_GCM_SHA256", version]
    gigabytes = blob.MEBIBYTES * 2**20 / 1e9
    first = [*curl, "-o", "/dev/null", "-w", "%{time_total}", url + "small"]
    return {
        "First request, ms": 1000
        * statistics.median(float(subprocess.check_output(first)) for _ in range(9)),
        "Each further one, ms": 1000 * time_of([*curl, f"{url}small?[1-{N_REQUESTS}]"]) / N_REQUESTS,
        "Download, GB/s": gigabytes / time_of([*curl, url + "large"]),
        "Upload, GB/s": gigabytes / time_of([*curl, "-T", large, url + "upload"]),
    }


def measure():
    """Gives each contender's rounds."""
    plain = free_port()
    with relay() as fleet, blob.nginx(fleet, f"listen 127.0.0.1:{plain};") as (_, port):
        files, (large, _) = fleet.directory / "nginx" / "files", blob.make_file(fleet, blob.MEBIBYTES)
        (files / "small").write_bytes(bytes(1024))
        (files / "large").hardlink_to(large)

        urls = {
            "Direct": f"https://127.0.0.1:{port}/",
            "Share": fleet.hub.json("share", "--persist", str(plain))["url"],
            "Passthrough": fleet.hub.json("share", "--persist", "--passthrough", str(port))["url"],
        }
        contenders = {
            f"{name}, {title}": (url, version)
            for title, version in (("HTTP/1.1", "--http1.1"), ("HTTP/2", "--http2"))
            for name, url in urls.items()
        }
        rounds = [
            {name: one_round(*each, large) for name, each in contenders.items()} for _ in range(ROUNDS)
        ]
    return {name: [each[name] for each in rounds] for name in contenders}


def table(results):
    columns = list(next(iter(results.values()))[0])
    lines = [
        [name, *(f"{report.median(rounds, key):.2f}" for key in columns)] for name, rounds in results.items()
    ]
    return report.markdown(["", *columns], lines)
