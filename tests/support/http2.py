"""HTTP/2 by hand, for peers that misbehave in ways that stock gRPC cannot."""

import socket
import ssl
import struct
import threading
import time
from contextlib import suppress

from support.fleet import TIMEOUT
from support.wire import relay_pb

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, _, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(10)
END_STREAM, ACK, END_HEADERS = 1, 1, 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
RELAY = "/nfltr.relay.v1.Relay/"
GRPC_OK = {":status": "200", "content-type": "application/grpc"}


def frame(kind, stream=0, payload=b"", flags=0):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def hpack_string(text):
    size, prefix = len(text), b""
    if size >= 127:
        size, prefix = size - 127, b"\x7f"
        while size >= 128:
            size, prefix = size >> 7, prefix + bytes([size & 127 | 128])
    return prefix + bytes([size]) + text.encode()


def hpack(fields):
    return b"".join(b"\0" + hpack_string(name) + hpack_string(value) for name, value in fields.items())


def headers(stream, fields, flags=0):
    return frame(HEADERS, stream, hpack(fields), END_HEADERS | flags)


def message(stream, proto, flags=0):
    data = proto.SerializeToString()
    return frame(DATA, stream, struct.pack(">BI", 0, len(data)) + data, flags)


def hello(stream):
    return message(stream, relay_pb.SessionRequest(hello={"version": 1, "instance_id": "raw"}))


def event(**fields):
    """On a client's first stream, which is its session."""
    return message(1, relay_pb.SessionEvent(**fields))


def request_fields(method, key=None):
    fields = {":method": "POST", ":scheme": "https", ":authority": "relay"}
    fields.update({":path": method if method[0] == "/" else RELAY + method, "te": "trailers"})
    fields["content-type"] = "application/grpc"
    return {**fields, "authorization": f"Bearer {key.hex()}"} if key else fields


def client_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    return context


class Peer:
    def __init__(self, connection):
        self.socket, self.input = connection, connection.makefile("rb")

    def send(self, *frames):
        self.socket.sendall(b"".join(frames))

    def frames(self):
        """Yields the kind, flags, stream and payload of each, until the connection ends."""
        with suppress(ConnectionError, ssl.SSLError):
            while len(head := self.input.read(9)) == 9:
                yield *struct.unpack(">BBI", head[3:]), self.input.read(int.from_bytes(head[:3], "big"))

    def expect(self, kind, stream=0):
        return next(each for each in self.frames() if (each[0], each[2]) == (kind, stream))

    def is_cut_off_by(self, chunks):
        """Sends them, reading nothing. Returns whether the other side hangs up on that."""
        with suppress(ConnectionError, ssl.SSLError):
            for chunk in chunks:
                self.send(chunk)
            self.send(frame(PING, 0, b"the last"))
        return all(payload != b"the last" for *_, payload in self.frames())

    def close(self):
        self.input.close()
        self.socket.close()


class RawClient(Peer):
    context = client_context()

    def __init__(self, port, key=None, window=65535):
        super().__init__(self.context.wrap_socket(socket.create_connection(("127.0.0.1", port), TIMEOUT)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.key, self.stream = key, -1
        self.send(PREFACE, frame(SETTINGS, 0, struct.pack(">HI", 4, window)), frame(SETTINGS, flags=ACK))

    def call(self, method, **extra):
        """Returns the frame that starts a call on the next stream."""
        self.stream += 2
        extra = {f"nfltr-{name}": str(value) for name, value in extra.items()}
        return headers(self.stream, {**request_fields(method, self.key), **extra})

    def connect(self):
        self.send(self.call("Connect"), hello(self.stream))
        self.expect(DATA, self.stream)
        return self

    def sync(self):
        """Returns once the other side has read all that was sent."""
        self.send(frame(PING, 0, bytes(8)))
        self.expect(PING)


class MockRelay:
    """Has the real relay's certificate. Each connection gets the next answer; after the last, none does.

    An answer is bytes to send once the session has begun, or a function that takes the Peer.
    """

    def __init__(self, state, answers):
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(state / "tls.crt", state / "tls.key")
        self.context.set_alpn_protocols(["h2"])
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.answers, self.arrivals, self.connections = list(answers), [], []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                self.connections.append(self.listener.accept()[0])
                self.arrivals.append(time.monotonic())
                if self.answers:
                    arguments = self.connections[-1], self.answers.pop(0)
                    threading.Thread(target=self.serve, args=arguments, daemon=True).start()

    def serve(self, connection, answer):
        with suppress(OSError, StopIteration), self.context.wrap_socket(connection, True) as secured:
            peer = Peer(secured)
            peer.input.read(len(PREFACE))
            peer.expect(DATA, 1)
            peer.send(frame(SETTINGS), frame(SETTINGS, flags=ACK))
            (answer if callable(answer) else lambda peer: peer.send(answer))(peer)
            for _ in peer.frames():
                continue

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        for each in self.listener, *self.connections:
            each.close()
