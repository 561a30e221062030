"""A second implementation of docs/protocol.md's tokens and relay calls, on stock gRPC."""

import base64
import hashlib
import hmac
import importlib
import os
import queue
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import grpc
import pytest

from support.fleet import TIMEOUT
from support.source import SOURCE

TOKEN_PREFIX = "nfltr1_"


def generate(*names):
    sources = SOURCE / "proto"
    with tempfile.TemporaryDirectory() as out:
        subprocess.run(
            ["protoc", f"-I{sources}", f"--python_out={out}", *sources.glob("*.proto")], check=True
        )
        sys.path.append(out)
        modules = [importlib.import_module(f"{name}_pb2") for name in names]
        sys.path.remove(out)
    return modules


channel_pb, presence_pb, relay_pb, trust_pb = generate("channel", "presence", "relay", "trust")
METHODS = {
    method.name: method
    for service in (
        relay_pb.DESCRIPTOR.services_by_name["Relay"],
        presence_pb.DESCRIPTOR.services_by_name["Presence"],
    )
    for method in service.methods
}


def sha256(data):
    return hashlib.sha256(data).digest()


def hkdf(secret, purpose):
    return hmac.digest(hmac.digest(b"", secret, "sha256"), purpose + b"\1", "sha256")


def ticket_of(token):
    return hkdf(token.secret, b"nfltr relay ticket v1")


def parse_token(text):
    raw = base64.urlsafe_b64decode(text.strip().removeprefix(TOKEN_PREFIX) + "==")
    assert raw[-4:] == sha256(raw[:-4])[:4]
    return trust_pb.Token.FromString(raw[:-4])


def format_token(token):
    raw = token.SerializeToString()
    return TOKEN_PREFIX + base64.urlsafe_b64encode(raw + sha256(raw)[:4]).decode().rstrip("=")


def identity_of(daemon):
    return trust_pb.Identity.FromString((daemon.state / "identity").read_bytes())


def query(state, statement, *values, name="relay"):
    """Runs SQL on the store of a daemon that is not running, and returns the rows."""
    with closing(sqlite3.connect(Path(state, f"{name}.db"))) as store, store:
        return store.execute(statement, values).fetchall()


def invited_names(fleet):
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(fleet.relay["relay"].state, copy, dirs_exist_ok=True)
        return {name for (name,) in query(copy, "SELECT name FROM invitations")}


def refusal(function, *arguments, **options):
    """Returns the gRPC status, the nfltr-error trailer and the message with which a call fails."""
    with pytest.raises(grpc.RpcError) as caught:
        function(*arguments, **options)
    error = caught.value
    return error.code().name, dict(error.trailing_metadata()).get("nfltr-error"), error.details()


def label_list(labels):
    return [{"key": key, "value": value} for key, value in labels.items()]


def message_class(descriptor):
    return getattr(presence_pb if "presence" in descriptor.full_name else relay_pb, descriptor.name)


class Stream:
    """A call that streams both ways. It reads only when asked to."""

    def __init__(self, client, name, headers):
        self.outbox, self.n_sent = queue.SimpleQueue(), 0
        self.type = message_class(METHODS[name].input_type)
        self.call = client.start(client.connection.stream_stream, name, self.requests(), headers)
        self.call.add_done_callback(lambda _: self.end())

    def requests(self):
        for request in iter(self.outbox.get, None):
            yield request
            self.n_sent += len(request)

    def send(self, **fields):
        self.outbox.put(self.type(**fields).SerializeToString())

    def end(self):
        self.outbox.put(None)

    def receive(self):
        return next(self.call)

    def read(self, size):
        return b"".join(self.pieces(size))

    def pieces(self, size):
        while size > 0:
            yield (data := self.receive().data)
            size -= len(data)

    def expect(self, kind):
        """Returns the session's next event of this kind."""
        return next(getattr(event, kind) for event in self.call if event.HasField(kind))

    def ending(self):
        return refusal(list, self.call)


class Client:
    """One connection to a fleet's relay, with one relay key."""

    def __init__(self, fleet, key=None):
        self.key = key or os.urandom(32)
        self.authorization = f"Bearer {self.key.hex()}"
        trusted = grpc.ssl_channel_credentials((fleet.relay["relay"].state / "tls.crt").read_bytes())
        # A connection of its own, with windows that do not grow.
        options = {"use_local_subchannel_pool": 1, "enable_http_proxy": 0, "http2.bdp_probe": 0}
        self.connection = grpc.secure_channel(
            f"127.0.0.1:{fleet.port}", trusted, [(f"grpc.{key}", value) for key, value in options.items()]
        )

    def start(self, kind, name, request, headers=(), **options):
        method = METHODS[name]
        return kind(
            f"/{method.containing_service.full_name}/{name}",
            response_deserializer=message_class(method.output_type).FromString,
        )(request, metadata=[("authorization", self.authorization), *headers], timeout=TIMEOUT, **options)

    def call_raw(self, name, request, **options):
        return self.start(self.connection.unary_unary, name, request, **options)

    def call(self, method, /, **fields):
        return self.call_raw(method, message_class(METHODS[method].input_type)(**fields).SerializeToString())

    def redeem(self, ticket, name=""):
        return self.call("Redeem", ticket=ticket, key_hash=sha256(self.key), name=name)

    def invite(self, name, role="ROLE_NODE", ttl_seconds=60):
        """Returns the ticket."""
        ticket = os.urandom(32)
        self.call("Invite", ticket_hash=sha256(ticket), name=name, role=role, ttl_seconds=ttl_seconds)
        return ticket

    def present(self):
        return {peer.name: (peer.role, peer.instance_id) for peer in self.call("List").peers}

    def stream(self, name, *headers):
        return Stream(self, name, headers)

    def connect(self, instance_id="first", **labels):
        """Returns the session, which has been welcomed."""
        self.session = self.stream("Connect")
        self.session.send(hello={"version": 1, "instance_id": instance_id, "labels": label_list(labels)})
        self.welcome = self.session.expect("welcome")
        return self.session

    def dial(self, target):
        return self.stream("Dial", ("nfltr-target", target))

    def accept(self, call=None):
        """By default, takes the next call that comes in."""
        return self.stream("Accept", ("nfltr-call", str(call or self.session.expect("incoming").call)))


@pytest.fixture
def client(bare_fleet):
    """Makes clients of the fleet's relay, and closes them afterwards."""
    clients = []

    def make(key=None):
        clients.append(Client(bare_fleet, key))
        return clients[-1]

    yield make
    for each in clients:
        each.connection.close()


@pytest.fixture
def found(bare_fleet, client):
    """Starts the relay. Gives a function that makes an account and returns its owner."""
    bare_fleet.start_relay()

    def found(account):
        token = parse_token(bare_fleet.relay.ctl("relay", "init", "--account", account).stdout)
        owner = client()
        owner.redeem(ticket_of(token), "owner")
        return owner

    return found


@pytest.fixture
def owner(found):
    return found("acme")


@pytest.fixture
def join(owner, client):
    """Gives a function that adds a machine and opens its session."""

    def join(name, role="ROLE_NODE", inviter=owner):
        machine = client()
        machine.redeem(inviter.invite(name, role))
        machine.connect()
        return machine

    return join


def enrol(relay, account, n, role="node"):
    """Adds machines, named after their role and number, without a sync for each. Returns their keys."""
    keys = [os.urandom(32) for _ in range(n)]
    relay.machine.ctl("status", status=None)
    relay.stop()
    with closing(sqlite3.connect(relay.state / "relay.db")) as store, store:
        store.executemany(
            "INSERT INTO machines (account, name, role, key_hash, ticket_hash) VALUES (?1, ?2, ?3, ?4, ?4)",
            [(account, f"{role}{i}", role, sha256(key)) for i, key in enumerate(keys)],
        )
    relay.start().machine.ctl("status", status=None)
    return keys
