"""Clients of the relay's blobs: stock gRPC, curl, and HTTP/1.1 by hand."""

import base64
import contextlib
import hashlib
import http.client
import socket
import ssl
import subprocess
from contextlib import ExitStack

import pytest

from support import wire
from support.plain import Curl
from support.fleet import TIMEOUT, wait_until

(blob_pb,) = wire.generate("blob")

CHUNK = 300_000


def name_of(data):
    return hashlib.sha256(data).hexdigest()


def digest_of(data):
    return f"sha-256=:{base64.b64encode(wire.sha256(data)).decode()}:"


def path_of(data):
    return f"/v1/blobs/{name_of(data)}"


class GrpcBlobs:
    def __init__(self, client):
        self.client = client

    def call(self, kind, method, request, response=blob_pb.Blob):
        function = getattr(self.client.connection, kind)(
            f"/nfltr.blob.v1.Blobs/{method}", lambda each: each.SerializeToString(), response.FromString
        )
        return function(request, metadata=[("authorization", self.client.authorization)], timeout=TIMEOUT)

    def send(self, name, size, data, part=None, chunk=CHUNK):
        first = blob_pb.PutRequest(sha256=name, size=size, part=part, data=data[:chunk])
        rest = [blob_pb.PutRequest(data=data[at : at + chunk]) for at in range(chunk, len(data), chunk)]
        return self.call("stream_unary", "Put", iter([first, *rest]))

    def put(self, data, **options):
        return self.send(name_of(data), len(data), data, **options)

    def put_part(self, data, start, end, **digest):
        digest = digest or {"sha256": wire.sha256(data[start:end])}
        part = {"offset": start, "length": end - start, **digest}
        return self.send(name_of(data), len(data), data[start:end], part)

    def probe(self, data):
        return self.call("unary_unary", "Probe", blob_pb.ProbeRequest(sha256=name_of(data), size=len(data)))

    def stream(self, name, **options):
        request = blob_pb.GetRequest(sha256=name, **options)
        return self.call("unary_stream", "Get", request, blob_pb.GetResponse)

    def get(self, name, **options):
        return b"".join(each.data for each in self.stream(name, **options))

    def delete(self, name):
        self.call("unary_unary", "Delete", blob_pb.Name(sha256=name), blob_pb.Empty)

    def list(self, after=""):
        return self.call("unary_unary", "List", blob_pb.ListRequest(after=after), blob_pb.ListResponse)


class CurlBlobs:
    def __init__(self, fleet, key, version):
        self.curl, self.file = Curl.with_key(fleet, key, version), fleet.directory / "upload"

    def send(self, path, data, *headers):
        self.file.write_bytes(data)
        return self.curl(path, "-T", self.file, *(f"-H{each}" for each in headers))

    def put(self, data):
        return self.send(path_of(data), data)

    def put_part(self, data, start, end, sent=None):
        headers = (
            f"Content-Range: bytes {start}-{end - 1}/{len(data)}",
            f"Content-Digest: {digest_of(data[start:end])}",
        )
        return self.send(path_of(data), sent or data[start:end], *headers)

    def probe(self, data):
        return self.curl(path_of(data), "-XPUT", f"-HContent-Range: bytes */{len(data)}")

    def get(self, data, *options):
        return self.curl(path_of(data), *options)


class Http1:
    """One connection, which sends exactly what it is told."""

    def __init__(self, fleet, key=None, receive_buffer=None):
        context = ssl.create_default_context(cafile=fleet.relay["relay"].state / "tls.crt")
        plain = socket.socket()
        plain.settimeout(TIMEOUT)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if receive_buffer:
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        plain.connect(("127.0.0.1", fleet.port))
        self.socket = context.wrap_socket(plain, server_hostname="127.0.0.1")
        self.input, self.key = self.socket.makefile("rb"), key

    def head(self, verb, path, *headers):
        authorization = [f"Authorization: Bearer {self.key.hex()}"] if self.key else []
        return "\r\n".join(
            [f"{verb} {path} HTTP/1.1", "Host: relay", *authorization, *headers, "", ""]
        ).encode()

    def send(self, *pieces):
        for piece in pieces:
            self.socket.sendall(piece)
        return self

    def begin_put(self, data, n_sent):
        return self.send(self.head("PUT", path_of(data), f"Content-Length: {len(data)}") + data[:n_sent])

    def answer_head(self):
        status = int(self.input.readline().split()[1])
        return status, http.client.parse_headers(self.input)

    def answer(self):
        status, headers = self.answer_head()
        return status, headers, self.input.read(int(headers.get("content-length", 0)))

    def refusal(self):
        status, headers, _ = self.answer()
        return status, headers["nfltr-error"]

    def close(self):
        self.input.close()
        self.socket.close()


class BlobRelay:
    """The relay, as its operator sees it."""

    def __init__(self, fleet):
        self.fleet, self.daemon = fleet, fleet.relay["relay"]
        self.directory = self.daemon.state / "blobs" / "acme"

    def configure(self, **settings):
        self.fleet.relay.configure("relay", Address=f"127.0.0.1:{self.fleet.port}", **settings)
        subprocess.run([self.daemon.command[0], "--reload", str(self.daemon.process.pid)], check=True)

    def start(self):
        self.daemon.start()
        self.fleet.relay.ctl("relay", "accounts")

    def files(self):
        while True:
            # The relay may rename one meanwhile.
            with contextlib.suppress(FileNotFoundError):
                return {path.name: path.stat().st_size for path in self.directory.glob("*")}

    def metric(self, name):
        lines = self.fleet.relay.ctl("metrics").stdout.splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"nfltr_relay_{name} "))

    def await_transfers(self, n):
        wait_until(lambda: self.metric("blob_transfers") == n)


@pytest.fixture
def relay(bare_fleet, owner):
    return BlobRelay(bare_fleet)


@pytest.fixture
def rpc(owner):
    return GrpcBlobs(owner)


@pytest.fixture
def http1(bare_fleet, owner):
    """Makes connections, by default with the owner's key."""
    with ExitStack() as stack:

        def connect(key=owner.key, **options):
            connection = Http1(bare_fleet, key, **options)
            stack.callback(connection.close)
            return connection

        yield connect
