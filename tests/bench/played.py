"""Thousands of nodes in a process. Each is certified, answers the hub's call, and ends a turn at once,
unless its prompt is HOLD. That one ends when the hub next calls.
"""

import contextlib
import datetime
import multiprocessing
import os
import select
import ssl
import struct
import tempfile
import time

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support import http2, wire

WINDOW, HOLD = (1 << 31) - (1 << 16), "hold"
# Each takes two of a connection's 4,096 streams.
PER_PROCESS = 2000
BEAT_SECONDS = 5
OFFER = {"max_agents": 4, "flavors": [{"name": "shell"}], "allow_all_tools": True, "sandboxed": True}


def certified(fleet_key, name):
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    subject = x509.Name.from_rfc4514_string(f"CN={name},OU=node")
    validity = datetime.datetime(1970, 1, 1), datetime.datetime(9999, 1, 1)
    certificate = x509.CertificateBuilder(subject, subject, key.public_key(), 1, *validity)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        file.write(certificate.sign(fleet_key, None).public_bytes(pem))
        context.load_cert_chain(file.name)
    return context


def take_messages(buffer):
    while len(buffer) >= 5 and len(buffer) >= (end := 5 + int.from_bytes(buffer[1:5], "big")):
        yield bytes(buffer[5:end])
        del buffer[:end]


class Node:
    def __init__(self, key, context):
        self.key, self.context, self.ledger_id = key, context, os.urandom(16).hex()

    def accept(self):
        self.incoming, self.outgoing, self.plain = ssl.MemoryBIO(), ssl.MemoryBIO(), bytearray()
        self.tls = self.context.wrap_bio(self.incoming, self.outgoing, server_side=True)

    def answer(self, message):
        match message.WhichOneof("kind"):
            case "reconcile":
                return {"report": {"ledger_id": self.ledger_id, "offer": OFFER}}
            case "dispatch":
                events = [{"number": 1, "outcome": {"state": "STATE_COMPLETED"}}]
                events *= message.dispatch.task.prompt != HOLD.encode()
                return {"events": {"turn_id": message.dispatch.turn.turn_id, "events": events}}
            case "archive":
                return {"archived": {"agent_id": message.archive.agent_id}}
            case "heartbeat" | "revocations" as kind:
                return {kind: {}}

    def take(self, data):
        """Gives the bytes to send back."""
        self.incoming.write(data)
        with contextlib.suppress(ssl.SSLWantReadError):
            while piece := self.tls.read(1 << 16):
                self.plain += piece
        for each in take_messages(self.plain):
            if fields := self.answer(wire.channel_pb.Message.FromString(each)):
                reply = wire.channel_pb.Message(**fields).SerializeToString()
                self.tls.write(len(reply).to_bytes(5, "big") + reply)
        return self.outgoing.read()


def frames(connection, beat):
    """Yields the kind, stream and payload of each, and calls beat() every few seconds, busy or not."""
    buffer, beaten = bytearray(), time.monotonic()
    while True:
        if time.monotonic() > beaten + BEAT_SECONDS:
            beat()
            beaten = time.monotonic()
        if connection.pending() or select.select([connection], [], [], 1)[0]:
            if not (piece := connection.recv(1 << 16)):
                return
            buffer += piece
        while len(buffer) >= 9 and len(buffer) >= (end := 9 + int.from_bytes(buffer[:3], "big")):
            yield buffer[3], int.from_bytes(buffer[5:9], "big"), buffer[9:end]
            del buffer[:end]


def play(port, fleet_key, keys, first):
    """They share one connection, and send too little to run out of its window."""
    fleet_key = Ed25519PrivateKey.from_private_bytes(fleet_key)
    nodes = [Node(key, certified(fleet_key, f"node{n}")) for n, key in enumerate(keys, first)]
    raw, sessions, streams, uncredited = http2.RawClient(port, window=WINDOW), [], {}, 0
    raw.send(http2.frame(http2.WINDOW_UPDATE, 0, struct.pack(">I", WINDOW)))

    def start(node, method, **extra):
        raw.key = node.key
        raw.send(raw.call(method, **extra))
        streams[raw.stream] = node, method, bytearray()
        return raw.stream

    for node in nodes:
        sessions.append(start(node, "Connect"))
        raw.send(http2.hello(raw.stream))

    def beat():
        request = wire.relay_pb.SessionRequest(heartbeat={})
        raw.send(*(http2.message(each, request) for each in sessions))

    for kind, stream, payload in frames(raw.socket, beat):
        if kind != http2.DATA:
            continue
        node, method, buffer = streams[stream]
        buffer += payload
        if (uncredited := uncredited + len(payload)) > WINDOW // 2:
            raw.send(http2.frame(http2.WINDOW_UPDATE, 0, struct.pack(">I", uncredited)))
            uncredited = 0
        for each in take_messages(buffer):
            if method == "Accept":
                if reply := node.take(wire.relay_pb.Frame.FromString(each).data):
                    raw.send(http2.message(stream, wire.relay_pb.Frame(data=reply)))
            elif call := wire.relay_pb.SessionEvent.FromString(each).incoming.call:
                node.accept()
                start(node, "Accept", call=call)


@contextlib.contextmanager
def nodes(fleet, n):
    keys = wire.enrol(fleet.relay["relay"], "default", n)
    fleet_key = wire.identity_of(fleet.hub["hub"]).fleet_private_key
    with contextlib.ExitStack() as stack:
        for first in range(0, n, PER_PROCESS):
            arguments = fleet.port, fleet_key, keys[first:][:PER_PROCESS], first
            player = multiprocessing.get_context("spawn").Process(target=play, args=arguments)
            player.start()
            stack.callback(player.join)
            stack.callback(player.kill)
        yield
