"""A device that is written from docs/device-protocol.md, and shares no code with the hub or the page."""

import base64
import hashlib
import hmac
import http.client
import json
import os
import pty
import ssl
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from support.fleet import TIMEOUT, wait_until

PRESENT, VERIFIED = 0x01, 0x04


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def unb64(text):
    return base64.urlsafe_b64decode(text + "==")


@contextmanager
def cryptography():
    """Gives a function that calls an operation of device_keys.mjs."""
    command = ["node", Path(__file__).with_name("device_keys.mjs")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:

        def call(*arguments):
            print(json.dumps(arguments, default=bytes.hex), file=node.stdin, flush=True)
            line = node.stdout.readline()
            assert line, "device_keys.mjs has ended"
            return bytes.fromhex(line)

        yield call


class Pairing:
    """`nfltrctl pair`, with a terminal for its input."""

    def __init__(self, hub, *options):
        self.keyboard, terminal = pty.openpty()
        self.process = hub.popen("pair", *options, stdin=terminal)
        os.close(terminal)
        self.link = self.process.stdout.readline().strip()
        assert self.link, self.process.stderr.read()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.kill()
        os.close(self.keyboard)

    def question(self):
        """Returns all that it has said up to there."""
        said = ""
        while not said.endswith("[y/N] "):
            character = self.process.stderr.read(1)
            assert character, said
            said += character
        return said

    def type(self, line):
        os.write(self.keyboard, line.encode() + b"\n")

    def answer(self, line):
        """Returns the exit status."""
        self.type(line)
        return self.process.wait(TIMEOUT)


class Mailboxes:
    def __init__(self, fleet, secret):
        self.port, self.cursor = fleet.port, 0
        self.tls = ssl.create_default_context(cafile=fleet.relay["relay"].state / "tls.crt")
        self.tls.check_hostname = False
        up, down, self.token = (
            hmac.new(secret, w, "sha256").hexdigest() for w in (b"up", b"down", b"token")
        )
        self.up, self.down = up[:32], down[:32]

    def call(self, verb, path, body=None):
        with closing(http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)) as connection:
            connection.request(verb, path, body, {"Authorization": f"Bearer {self.token}"})
            answer = connection.getresponse()
            return answer.status, answer.read()

    def exist(self):
        return self.call("GET", f"/hooks/{self.down}")[0] == 200

    def post(self, envelope):
        assert self.call("POST", f"/hooks/{self.up}", envelope)[0] == 200

    def pull(self, wait_ms=20000):
        status, body = self.call("GET", f"/hooks/{self.down}?after_seq={self.cursor}&wait_ms={wait_ms}")
        assert status == 200, body
        envelopes = json.loads(body)["envelopes"]
        self.cursor = envelopes[-1]["seq"] if envelopes else self.cursor
        return [base64.b64decode(each["payload"]) for each in envelopes]


class Device:
    def __init__(self, fleet, crypto, name="phone", passkey="ec"):
        self.fleet, self.crypto, self.name = fleet, crypto, name
        self.key = self.reading_key = crypto("generate")
        self.passkey = passkey and crypto("passkey", passkey)
        self.unread = []

    def seal(self, header, to, message):
        return header + self.crypto("seal", self.key, to, header, json.dumps(message).encode())

    def open(self, envelope):
        if envelope[0] == 5:
            return {"type": "gone", "session": envelope[1:].hex()}
        parts = envelope[:1], envelope[1:66], envelope[66:]
        return json.loads(self.crypto("open", self.identity, self.reading_key, *parts) or "null")

    def receive(self):
        while not self.unread:
            envelopes = self.mail.pull()
            assert envelopes, "the hub says nothing"
            self.unread += filter(None, map(self.open, envelopes))
        message = self.unread.pop(0)
        self.time = message.get("time", getattr(self, "time", 0))
        return message

    def expect(self, kind):
        """The next message but for snapshots."""
        while (message := self.receive())["type"] != kind:
            assert message["type"] == "snapshot", message
        return message

    def use_link(self, link, **changes):
        self.origin, fragment = link.split("/owner/#1.")
        secret, self.identity = map(unb64, fragment.split("."))
        self.mail = Mailboxes(self.fleet, secret)
        passkey = self.passkey and {"id": "aWQ", "public_key": b64(self.passkey)}
        message = {"type": "pair", "secret": b64(secret), "name": self.name, "passkey": passkey, **changes}
        self.mail.post(self.seal(b"\x01" + self.key, self.identity, message))

    def pair(self, hub=None):
        with Pairing(hub or self.fleet.hub, "--origin", f"Relay.Example:{self.fleet.port}/") as pairing:
            self.use_link(pairing.link)
            assert self.expect("code")["code"] in pairing.question()
            assert pairing.answer("y") == 0
        paired = self.expect("paired")
        self.id, self.mail = paired["device"], Mailboxes(self.fleet, unb64(paired["secret"]))
        return self.hello()

    def seal_hello(self):
        self.reading_key = self.crypto("generate")
        return self.seal(b"\x02", self.identity, {"type": "hello", "key": b64(self.reading_key)})

    def hello(self):
        wait_until(self.mail.exist)
        self.unread = []
        self.mail.pull(wait_ms=0)
        self.mail.post(self.seal_hello())
        while (welcome := self.receive())["type"] != "welcome":
            assert welcome["type"] == "gone"
        self.session, self.epoch_key, self.n = welcome["session"], unb64(welcome["epoch_key"]), 0
        return self

    def seal_request(self, kind, **members):
        self.n += 1
        message = {"type": kind, "n": self.n, "time": self.time, **members}
        return self.seal(b"\x03" + bytes.fromhex(self.session), self.epoch_key, message)

    def send(self, envelope):
        """Returns the code of the reply's error, or None."""
        self.mail.post(envelope)
        reply = self.expect("reply")
        assert reply["to"] == self.n
        return reply["error"] and reply["error"]["code"]

    def request(self, kind, **members):
        return self.send(self.seal_request(kind, **members))

    def watch(self, condition=lambda snapshot: True):
        """Returns the first snapshot that meets the condition."""
        self.mail.post(self.seal_request("watch"))
        while not condition(snapshot := self.expect("snapshot")):
            pass
        return snapshot

    def assertion(self, *lines, flags=PRESENT | VERIFIED, rp_id=None, passkey=None, **client_data):
        """For the next request. The lines are the last three of the challenge."""
        text = "\n".join(["nfltr passkey v1", self.origin, self.session, str(self.n + 1), *lines])
        challenge = b64(hashlib.sha256(text.encode()).digest())
        client = {"type": "webauthn.get", "challenge": challenge, "origin": self.origin, **client_data}
        client = json.dumps(client).encode()
        rp_hash = hashlib.sha256((rp_id or urlsplit(self.origin).hostname).encode()).digest()
        data = rp_hash + bytes([flags, 0, 0, 0, 0])
        signature = self.crypto("sign", passkey or self.passkey, data + hashlib.sha256(client).digest())
        return {
            "authenticator_data": b64(data),
            "client_data_json": b64(client),
            "signature": b64(signature),
        }
