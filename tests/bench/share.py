"""A share beside a direct connection to the same nginx. It needs no root."""

import functools
import statistics
import subprocess
import time

from bench import blob, report
from bench.local import relay
from support.tunnels import free_port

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
            f"{name}, {title}": functools.partial(one_round, url, version, large)
            for title, version in (("HTTP/1.1", "--http1.1"), ("HTTP/2", "--http2"))
            for name, url in urls.items()
        }
        return report.interleave(contenders)


def ratios(results):
    return {
        (name, figure): report.Ratio.of(rounds, results[peer], figure)
        for name, rounds in results.items()
        for figure in rounds[0]
        if name != (peer := f"Direct, {name.split()[1]}")
    }


def table(results):
    def cell(name, figure):
        ratio = ratios(results).get((name, figure))
        return f"{report.median(results[name], figure):.2f}" + (f", {ratio}" if ratio else "")

    columns = list(next(iter(results.values()))[0])
    return report.markdown(
        ["", *columns], [[name, *(cell(name, each) for each in columns)] for name in results]
    )
