"""A raw JSON-RPC client of `nfltrctl mcp`, which can do what a library would not."""

import itertools
import json
import queue
import threading

from support.fleet import SANITIZER_REPORT, TIMEOUT

OPENING, CLOSING = "<<<untrusted-content>>>\n", "\n<<<end-untrusted-content>>>"


def unframe(text):
    assert text.startswith(OPENING) and text.endswith(CLOSING), text[:200]
    return text[len(OPENING) : -len(CLOSING)]


class Session:
    def __init__(self, hub, *arguments, session_id=""):
        environment = {"CLAUDE_CODE_SESSION_ID": session_id}
        self.process = hub.popen("mcp", *arguments, env=environment, cwd=hub.directory, text=False)
        self.ids, self.lines, self.unclaimed = itertools.count(1), queue.Queue(), {}
        self.longest_text = 0
        threading.Thread(target=self.read, daemon=True).start()
        self.introduction = self.reply(self.request("initialize", protocolVersion="2025-11-25"))["result"]
        self.send(method="notifications/initialized")

    def read(self):
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(b"The server has exited.")

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def request(self, method, **params):
        """Returns the request's id."""
        self.send(id=(request := next(self.ids)), method=method, params=params)
        return request

    def reply(self, request):
        while request not in self.unclaimed:
            message = json.loads(self.lines.get(timeout=TIMEOUT))
            if "method" not in message:
                self.unclaimed[message["id"]] = message
        return self.unclaimed.pop(request)

    def begin(self, tool, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def finish(self, request, is_error=False):
        result = self.reply(request)["result"]
        (block,) = result["content"]
        assert result["isError"] == is_error, result
        assert json.loads(block["text"]) == result["structuredContent"]
        self.longest_text = max(self.longest_text, len(block["text"]))
        return result["structuredContent"]

    def call(self, tool, **arguments):
        return self.finish(self.begin(tool, **arguments))

    def refusal(self, tool, **arguments):
        return self.finish(self.begin(tool, **arguments), is_error=True)["error"]

    def spawn(self, prompt, **arguments):
        return self.call("spawn_agent", prompt=prompt, **arguments)["agent_id"]

    def wait(self, **arguments):
        return self.call("wait_for_agents", **arguments)["completions"]

    def agents(self):
        return self.call("list_agents")["agents"]

    def begin_wait(self):
        """Returns once the hub has the wait, which is so when it has answered a later call."""
        request = self.begin("wait_for_agents", timeout_ms=600000)
        self.agents()
        return request

    def cancel(self, request):
        self.send(method="notifications/cancelled", params={"requestId": request})

    def close(self):
        """Ends its input, and returns its exit status."""
        self.process.stdin.close()
        try:
            self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
        errors = self.process.stderr.read().decode()
        assert not SANITIZER_REPORT.search(errors), errors
        return self.process.returncode
