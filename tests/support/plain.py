"""The relay's plain HTTP API, through curl."""

import json
import re
import subprocess
from dataclasses import dataclass

from support.fleet import TIMEOUT

VERSIONS = ["--http1.1", "--http2"]


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes

    def json(self):
        assert (self.status, self.headers["content-type"]) == (200, "application/json"), self
        return json.loads(self.body)

    def refusal(self):
        """Returns the status and the code, which the header and the body must agree on."""
        assert json.loads(self.body)["error"]["code"] == self.headers["nfltr-error"]
        return self.status, self.headers["nfltr-error"]


class Curl:
    def __init__(self, url, *options):
        self.url, self.options = url, options

    @classmethod
    def with_key(cls, fleet, key, *options):
        header = ["-H", f"Authorization: Bearer {key.hex()}"] if key else []
        certificate = fleet.relay["relay"].state / "tls.crt"
        return cls(f"https://127.0.0.1:{fleet.port}", "--cacert", certificate, *header, *options)

    @classmethod
    def with_key_file(cls, path, *options):
        return cls(re.search(r'relay = "(.*)"', path.read_text())[1], "-K", path, *options)

    def start(self, path, *options):
        command = ["curl", "-q", "-gisS", "--noproxy", "*", *self.options, *options, self.url + path]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    @staticmethod
    def finish(process, body=None):
        output, _ = process.communicate(body, TIMEOUT)
        assert output, f"curl's exit status is {process.returncode}"
        head, body = output.removeprefix(b"HTTP/1.1 100 Continue\r\n\r\n").split(b"\r\n\r\n", 1)
        status, *fields = head.decode().split("\r\n")
        headers = {name.lower(): value.strip() for name, value in (each.split(":", 1) for each in fields)}
        return Answer(int(status.split()[1]), headers, body)

    def __call__(self, path, *options, body=None):
        """A body that is not bytes is sent as JSON."""
        if body is None:
            return self.finish(self.start(path, *options))
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.finish(self.start(path, "--data-binary", "@-", *options), data)
