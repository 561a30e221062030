"""Clients of mailboxes and webhooks: stock gRPC, curl, and Python's own HTTP."""

import hmac
import http.client
import json
import os
import ssl
import subprocess
import urllib.parse

import grpc
import pytest
from google.protobuf import json_format

from support.fleet import TIMEOUT
from support.wire import Client, generate, sha256

(mailbox_pb,) = generate("mailbox")
SERVICE = mailbox_pb.DESCRIPTOR.services_by_name["Mailboxes"]
FOR_EVER = 2**53
# The gRPC status and the HTTP status that go with each code.
STATUSES = {
    "INVALID_ARGUMENT": ("INVALID_ARGUMENT", 400),
    "UNAUTHENTICATED": ("UNAUTHENTICATED", 401),
    "PERMISSION_DENIED": ("PERMISSION_DENIED", 403),
    "NOT_FOUND": ("NOT_FOUND", 404),
    "ALREADY_EXISTS": ("ALREADY_EXISTS", 409),
    "LIMIT_EXCEEDED": ("RESOURCE_EXHAUSTED", 413),
    "MAILBOX_FULL": ("RESOURCE_EXHAUSTED", 429),
    "TOO_MANY_REQUESTS": ("RESOURCE_EXHAUSTED", 429),
    "RELAY_DRAINING": ("UNAVAILABLE", 503),
    "storage_full": ("RESOURCE_EXHAUSTED", 507),
}


class Refused(Exception):
    """Its argument is the code."""


def refused(function, *arguments, **options):
    with pytest.raises(Refused) as caught:
        function(*arguments, **options)
    return caught.value.args[0]


def types_of(name):
    method = SERVICE.methods_by_name[name]
    return getattr(mailbox_pb, method.input_type.name), getattr(mailbox_pb, method.output_type.name)


class Mailboxes:
    """Acts with the key of a wire.Client."""

    def __init__(self, fleet, client):
        self.fleet, self.client = fleet, client

    def append(self, mailbox, payload=b"", **fields):
        return self.call("Append", mailbox=mailbox, payload=payload, **fields)

    def pull(self, mailbox, **fields):
        return list(self.call("Pull", mailbox=mailbox, **fields).envelopes)

    def payloads(self, mailbox, **fields):
        return [each.payload for each in self.pull(mailbox, **fields)]

    def ack(self, mailbox, through_seq=FOR_EVER):
        return self.call("Ack", mailbox=mailbox, through_seq=through_seq).removed

    def drain(self, mailbox):
        envelopes = []
        while batch := self.pull(mailbox):
            envelopes += batch
            self.ack(mailbox, batch[-1].seq)
        return envelopes

    def sizes(self):
        return {each.mailbox: (each.envelopes, each.bytes) for each in self.call("List").mailboxes}

    def hooks(self):
        return {each.id: each for each in self.call("ListHooks").hooks}

    def create_hook(self, kind="bearer", id=None, secret=None):
        secret = secret or os.urandom(32).hex()
        verifier = sha256(secret.encode()) if kind == "bearer" else secret.encode()
        fields = {
            "id": id or os.urandom(16).hex(),
            "kind": f"HOOK_KIND_{kind.upper()}",
            "verifier": verifier,
        }
        return Webhook(self.fleet, self.call("CreateHook", **fields), kind, secret)


class Grpc(Mailboxes):
    def start(self, kind, name, request):
        return kind(f"/{SERVICE.full_name}/{name}", response_deserializer=types_of(name)[1].FromString)(
            request, metadata=[("authorization", self.client.authorization)], timeout=TIMEOUT
        )

    def call(self, name, /, **fields):
        try:
            request = types_of(name)[0](**fields).SerializeToString()
            return self.start(self.client.connection.unary_unary, name, request)
        except grpc.RpcError as error:
            code = dict(error.trailing_metadata()).get("nfltr-error")
            assert code is None or error.code().name == STATUSES[code][0]
            raise Refused(code) from error

    def stream(self, requests):
        """Takes the fields of each request, and yields the responses."""
        encoded = (mailbox_pb.AppendRequest(**fields).SerializeToString() for fields in requests)
        return self.start(self.client.connection.stream_stream, "AppendStream", encoded)

    def fill(self, requests):
        responses = list(self.stream(requests))
        assert not [each for each in responses if each.HasField("refusal")]
        return responses


def curl(fleet, version, url, *options, body=None):
    """Returns the status, the headers and the body's JSON."""
    command = ["curl", "-qsS", f"--http{version}", "--noproxy", "*", "--max-time", str(TIMEOUT), url]
    command += ["--cacert", fleet.relay["relay"].state / "tls.crt", *options]
    command += ["-w", "%{stderr}%{http_version} %{http_code} %{header_json}"]
    if body is not None:
        command += ["--data-binary", "@-"]
    done = subprocess.run(command, input=body, capture_output=True)
    assert done.returncode == 0, done.stderr
    used, status, headers = done.stderr.decode().split(" ", 2)
    assert used == version
    return (
        int(status),
        {name: value for name, (value,) in json.loads(headers).items()},
        json.loads(done.stdout),
    )


class Curl(Mailboxes):
    ROUTES = {
        "Append": "POST /v1/mailboxes/{mailbox}",
        "Pull": "GET /v1/mailboxes/{mailbox}",
        "Ack": "POST /v1/mailboxes/{mailbox}/ack",
        "Delete": "DELETE /v1/mailboxes/{mailbox}",
        "List": "GET /v1/mailboxes",
        "CreateHook": "PUT /v1/hooks/{id}",
        "RevokeHook": "DELETE /v1/hooks/{id}",
        "ListHooks": "GET /v1/hooks",
    }

    def __init__(self, fleet, client, version):
        super().__init__(fleet, client)
        self.version = version

    def call(self, name, /, **fields):
        verb, path = self.ROUTES[name].split()
        options = ["-X", verb, "-H", f"Authorization: {self.client.authorization}"]
        segments = {
            key: urllib.parse.quote(fields.pop(key), ":") for key in ("mailbox", "id") if key in fields
        }
        body = fields.pop("payload", None)
        if "idempotency_key" in fields:
            options += ["-H", f"Idempotency-Key: {fields.pop('idempotency_key')}"]
        if verb == "PUT":
            body, fields = json_format.MessageToJson(types_of(name)[0](**fields)).encode(), {}

        url = (
            f"https://127.0.0.1:{self.fleet.port}{path.format(**segments)}?{urllib.parse.urlencode(fields)}"
        )
        status, headers, answer = curl(self.fleet, self.version, url, *options, body=body)
        if status == 200:
            return json_format.ParseDict(answer, types_of(name)[1]())
        code = answer["error"]["code"]
        assert (status, headers["nfltr-error"]) == (STATUSES[code][1], code)
        raise Refused(code)


class Webhook:
    def __init__(self, fleet, hook, kind, secret):
        self.fleet, self.kind, self.secret = fleet, kind, secret
        self.id, self.url, self.mailbox = hook.id, hook.url, hook.mailbox

    def proof(self, body, secret=None):
        secret = secret or self.secret
        if self.kind == "bearer":
            return {"Authorization": f"Bearer {secret}"}
        return {"X-Hub-Signature-256": "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()}

    def post(self, body, headers=None, secret=None, version="1.1", url=None):
        """By curl."""
        headers = {**self.proof(body, secret), **(headers or {})}
        options = [word for name, value in headers.items() for word in ("-H", f"{name}: {value}")]
        return curl(self.fleet, version, url or self.url, *options, body=body)

    def post_many(self, bodies, secret=None, headers=lambda body: {}):
        """Keeps its connection if it may. Yields the statuses."""
        context = ssl.create_default_context(cafile=self.fleet.relay["relay"].state / "tls.crt")
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.fleet.port, context=context, timeout=TIMEOUT
        )
        try:
            for body in bodies:
                connection.request(
                    "POST", f"/hooks/{self.id}", body, {**self.proof(body, secret), **headers(body)}
                )
                with connection.getresponse() as response:
                    response.read()
                    yield response.status
        finally:
            connection.close()


@pytest.fixture(params=["grpc", "1.1", "2"])
def by(request, bare_fleet):
    """Gives a function that makes Mailboxes of a wire.Client, for each protocol in turn."""
    if request.param == "grpc":
        return lambda client: Grpc(bare_fleet, client)
    return lambda client: Curl(bare_fleet, client, request.param)


@pytest.fixture
def rpc(bare_fleet, owner):
    """The owner's, by gRPC."""
    return Grpc(bare_fleet, owner)


def number(fleet, name):
    """One of the relay's metrics, with its labels."""
    lines = fleet.relay.ctl("metrics").stdout.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"nfltr_relay_{name} "))


def n_commits(fleet):
    return number(fleet, "commit_duration_seconds_count")


def come_back(fleet, *clients):
    """Starts the relay, and gives each wire.Client a new connection, which need not wait out a back-off."""
    fleet.relay["relay"].start()
    for client in clients:
        client.connection = Client(fleet, client.key).connection
