"""A web server to share, and visitors for it."""

import asyncio
import hashlib
import json
import queue
import re
import socket
import ssl
import struct
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import websockets

from support import http2
from support.fleet import TIMEOUT, Fleet
from support.plain import Curl
from support.tunnels import pump

BLOCK = bytes(range(256)) * 256
BEGUN = b"data: begun\n"


class Handler(BaseHTTPRequestHandler):
    """/NAME/ARGUMENT runs serve_NAME. Any other path tells what has arrived."""

    protocol_version = "HTTP/1.1"
    timeout = 10 * TIMEOUT

    def log_message(self, *_):
        pass

    def serve(self):
        self.server.requests.append(self.path)
        _, name, argument = (self.path + "/").split("/")[:3]
        try:
            getattr(self, f"serve_{name}", self.describe)(argument)
        except ConnectionError:
            self.close_connection = True
            self.server.resets.put(self.path)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def pieces(self):
        left = int(self.headers.get("content-length", 0))
        while left > 0 and (piece := self.rfile.read1(min(left, len(BLOCK)))):
            left -= len(piece)
            yield piece
        while "transfer-encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
            yield self.rfile.read(size + 2)[:-2]
        if "transfer-encoding" in self.headers:
            self.rfile.readline()

    def begin(self, content_type, length=None):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header(
            *(("Transfer-Encoding", "chunked") if length is None else ("Content-Length", length))
        )
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def describe(self, _):
        digest = hashlib.sha256()
        for piece in self.pieces():
            digest.update(piece)
        headers = [(name.lower(), value) for name, value in self.headers.items()]
        body = json.dumps({"line": self.requestline, "headers": headers, "sha256": digest.hexdigest()})
        self.begin("application/json", len(body))
        self.wfile.write(body.encode())

    def serve_raw(self, name):
        self.wfile.write(self.server.answers[name])

    def serve_reset(self, name):
        self.serve_raw(name)
        self.server.events.get(timeout=TIMEOUT)
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()

    def serve_blocks(self, n):
        self.begin("application/octet-stream", int(n) * len(BLOCK))
        for _ in range(int(n)):
            self.wfile.write(BLOCK)
            self.server.n_blocks += 1

    def serve_echo(self, _):
        self.begin("application/octet-stream")
        for piece in self.pieces():
            self.chunk(piece)
        self.chunk(b"")

    def serve_later(self, argument):
        self.server.events.get(timeout=TIMEOUT)
        self.describe(argument)

    def serve_events(self, _):
        self.begin("text/event-stream")
        while event := self.server.events.get(timeout=self.timeout):
            self.chunk(f"data: {event}\n\n".encode())
        self.chunk(b"")

    def serve_silence(self, _):
        self.begin("text/event-stream")
        self.chunk(b"data: begun\n\n")
        self.rfile.read()

    def serve_socket(self, _):
        """Hands the connection to the WebSocket server."""
        with socket.create_connection(("127.0.0.1", self.server.websocket_port)) as inner:
            head = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
            inner.sendall(f"{self.requestline}\r\n{head}\r\n".encode())
            threading.Thread(target=pump, args=[self.connection, inner], daemon=True).start()
            pump(inner, self.connection)
        self.close_connection = True


class Site(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.port, self.tls = str(self.server_port), tls
        self.requests, self.answers, self.n_blocks = [], {}, 0
        self.events, self.resets = queue.Queue(), queue.Queue()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, request, address):
        super().finish_request(
            self.tls.wrap_socket(request, server_side=True) if self.tls else request, address
        )

    def handle_error(self, *_):
        pass

    def echo_websockets(self):
        async def echo(peer):
            async for message in peer:
                await peer.send(message)

        async def serve():
            server = await websockets.serve(echo, "127.0.0.1", 0, max_size=None)
            return server.sockets[0].getsockname()[1]

        loop = asyncio.new_event_loop()
        self.websocket_port = loop.run_until_complete(serve())
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Visitor(Curl):
    """It trusts `certificate`, and reaches every name on loopback."""

    def __init__(self, share, certificate, *options):
        super().__init__(
            share["url"][:-1], "--cacert", certificate, "--connect-to", "::127.0.0.1:", *options
        )
        self.share, self.certificate, address = share, certificate, urlsplit(share["url"])
        self.host, self.port, self.authority = address.hostname, address.port, address.netloc

    def run(self, path, *options):
        """Returns curl's exit status."""
        with self.start(path, *options) as process:
            process.communicate(timeout=TIMEOUT)
        return process.returncode

    def context(self):
        return ssl.create_default_context(cafile=self.certificate)

    def connect(self):
        plain = socket.create_connection(("127.0.0.1", self.port), TIMEOUT)
        return self.context().wrap_socket(plain, server_hostname=self.host, suppress_ragged_eofs=False)

    def websocket(self):
        where = {"host": "127.0.0.1", "port": self.port, "server_hostname": self.host}
        return websockets.connect(
            f"wss://{self.authority}/socket", ssl=self.context(), max_size=None, **where
        )

    @contextmanager
    def stream(self, path, *options, until=b"\r\n"):
        """Gives curl, once a line of its output is `until`."""
        # curl holds headers back until some of the body has come.
        with self.start(path, "-N", *options) as process:
            try:
                while (line := process.stdout.readline()) != until:
                    assert line
                yield process
            finally:
                process.kill()


@contextmanager
def foreground(machine, *arguments):
    """Gives the command and its share."""
    with machine.popen("--json", "share", *arguments, stdin=subprocess.DEVNULL) as process:
        try:
            yield process, json.loads(process.stdout.readline() or process.stderr.read())
        finally:
            process.kill()


def start_request(client, visitor, fields, flags=http2.END_STREAM):
    client.stream += 2
    usual = {":method": "GET", ":scheme": "https", ":authority": visitor.host, ":path": "/"}
    return http2.headers(client.stream, usual | fields, flags)


def visitor_of(fleet, share, *options):
    return Visitor(share, fleet.relay["relay"].state / "share.crt", *options)


def persist(fleet, machine, site, *options):
    return visitor_of(fleet, machine.json("share", "--persist", site.port, *options))


def metric(machine, name):
    return int(re.search(rf"^nfltr_{name} (\d+)", machine.ctl("metrics").stdout, re.M)[1])


@pytest.fixture
def site():
    with closing(Site()) as site:
        yield site


@pytest.fixture(scope="module")
def common(build_dir):
    """One fleet for those of a file's tests that leave it as they find it."""
    with closing(Fleet(build_dir)) as fleet:
        fleet.start_relay()
        fleet.hub = fleet.add_owner()
        yield fleet


@pytest.fixture
def share(common, site):
    """Gives a function that shares the site, and returns a visitor."""
    with ExitStack() as stack:

        def share(*options, version="--http2", target=site.port):
            return visitor_of(
                common, stack.enter_context(foreground(common.hub, target, *options))[1], version
            )

        yield share
