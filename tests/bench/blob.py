"""Blobs beside nginx, which neither hashes nor syncs what it is given. It needs no root."""

import contextlib
import hashlib
import os
import resource
import shutil
import subprocess
import time
from types import SimpleNamespace

from bench import report
from bench.local import BUILD, cpu_seconds, relay
from support.fleet import wait_until
from support.tunnels import free_port

MEBIBYTES = int(os.environ.get("NFLTR_BENCH_MIB", 1024))

NGINX = """
    daemon off; master_process off; pid pid; events {{}}
    http {{
        access_log off; client_max_body_size 0; {temporary}
        output_buffers 2 1m; client_body_buffer_size 1m; ssl_buffer_size 64k;
        http2_chunk_size 64k; http2_body_preread_size 1m;
        server {{
            listen 127.0.0.1:{port} ssl http2;
            ssl_protocols TLSv1.3;
            ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
            ssl_certificate {state}/tls.crt; ssl_certificate_key {state}/tls.key;
            root files; dav_methods PUT DELETE; {more}
        }}
    }}
"""


def make_file(fleet, mebibytes):
    """Returns its path and its SHA-256."""
    path, piece, digest = fleet.directory / "blob", os.urandom(1 << 20), hashlib.sha256()
    with path.open("wb") as file:
        for _ in range(mebibytes):
            file.write(piece)
            digest.update(piece)
        file.flush()
        os.fsync(file.fileno())
    return path, digest.hexdigest()


def curl_command(fleet, url, *options):
    cipher = "--tls13-ciphers", "TLS_AES_128_GCM_SHA256"
    return ["curl", "-qfsS", "--noproxy", "*", "-K", fleet.key_file, *cipher, *options, url]


def blob_url(fleet, name):
    return f"https://127.0.0.1:{fleet.port}/v1/blobs/{name}"


def run(command):
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


@contextlib.contextmanager
def nginx(fleet, more=""):
    """Yields the process and its port. It has the relay's certificate and disk."""
    home, port = fleet.directory / "nginx", free_port()
    (home / "files").mkdir(parents=True)
    temporary = "".join(
        f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (home / "nginx.conf").write_text(
        NGINX.format(temporary=temporary, port=port, more=more, state=fleet.relay["relay"].state)
    )
    command = [shutil.which("nginx") or "/usr/sbin/nginx", "-e", "stderr", "-p", home, "-c", "nginx.conf"]
    with subprocess.Popen(command) as server:
        try:
            wait_until((home / "pid").exists)
            yield server, port
        finally:
            server.kill()


def timed(server, command):
    def children():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    gigabytes = MEBIBYTES * 2**20 / 1e9
    server_before, client_before, start = cpu_seconds(server), children(), time.perf_counter()
    run(command)
    return {
        "gb_per_second": gigabytes / (time.perf_counter() - start),
        "server_s": (cpu_seconds(server) - server_before) / gigabytes,
        "client_s": (children() - client_before) / gigabytes,
    }


def one_round(contender):
    figures = {"write": timed(contender.server, contender.put)}
    # Else nginx's unsynced pages would be written during what is timed next.
    os.sync()
    figures["read"] = timed(contender.server, contender.get)
    run(contender.delete)
    os.sync()
    return figures


def measure():
    """Gives each contender's rounds."""
    with relay() as fleet, nginx(fleet) as (peer, port):
        (path, name), ours = make_file(fleet, MEBIBYTES), fleet.relay["relay"].process

        def by_curl(server, url, version):
            command = curl_command(fleet, url, version)
            return SimpleNamespace(
                server=server, put=[*command, "-T", path], get=command, delete=[*command, "-XDELETE"]
            )

        def verb(*words):
            return [BUILD / "nfltrctl", "blob", *words, "--key-file", fleet.key_file]

        contenders = {
            "nginx, HTTP/1.1": by_curl(peer, f"https://127.0.0.1:{port}/blob", "--http1.1"),
            "Relay, HTTP/1.1": by_curl(ours, blob_url(fleet, name), "--http1.1"),
            "nginx, HTTP/2": by_curl(peer, f"https://127.0.0.1:{port}/blob", "--http2"),
            "Relay, HTTP/2": by_curl(ours, blob_url(fleet, name), "--http2"),
            "`nfltrctl blob`, which hashes too": SimpleNamespace(
                server=ours, put=verb("put", path), get=verb("get", name), delete=verb("delete", name)
            ),
        }
        return report.interleave(
            {name: lambda each=each: one_round(each) for name, each in contenders.items()}
        )


def figures(results, name, work):
    return [each[work] for each in results[name]]


def ratios(results):
    return {
        (work, name): report.Ratio.of(
            figures(results, name, work), figures(results, peer, work), "gb_per_second"
        )
        for work in ("read", "write")
        for name in results
        if name != (peer := "nginx, HTTP/1.1" if "HTTP/1.1" in name else "nginx, HTTP/2")
    }


def goals(results):
    return [
        report.Goal(
            f"Blob {work} by {version}, to nginx", ratios(results)[work, f"Relay, {version}"].median, wanted
        )
        for work, wanted in (("read", 0.9), ("write", 0.8))
        for version in ("HTTP/1.1", "HTTP/2")
    ]


def table(results):
    lines = [
        [
            f"{work.title()}: {name}",
            report.spread([each["gb_per_second"] for each in figures(results, name, work)], ".2f"),
            format(ratios(results).get((work, name), "")),
            *(f"{report.median(figures(results, name, work), cpu):.2f}" for cpu in ("server_s", "client_s")),
        ]
        for work in ("read", "write")
        for name in results
    ]
    return report.markdown(["", "GB/s", "To nginx", "Server's CPU, s/GB", "Client's CPU, s/GB"], lines)
