#!/usr/bin/python3
"""A Messages API on loopback that plays the script which it finds in the prompt.

    with MessagesApi() as api:
        prompt = script(bash("uname"), say("It runs {{result}}."))
        ...  # Run Claude Code with ANTHROPIC_BASE_URL=api.url, then look at api.requests.

Each step is one response. A request holds the whole conversation, which tells how far the script has come,
so one server can serve any number of sessions. A later prompt with a script starts that script.

Strings in a step may quote the tool results that came since the prompt:

    {{result}}            the last one
    {{result[0]}}         the first one
    {{result.agent_id}}   a member of the JSON in it; {{result.completions.0.text}} goes deeper
    {{result~id=(.+)}}    the first group of a regular expression

Every step also takes delay= (seconds before the response), and input_tokens=, output_tokens= and
cache_tokens=. As a program, it prints its URL and serves until it is stopped.
"""

import argparse
import json
import re
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MARKER = "Play this script: "
INPUT_TOKENS = 100
OUTPUT_TOKENS = 20
TOKENS_PER_RESPONSE = INPUT_TOKENS + OUTPUT_TOKENS
QUOTE = re.compile(r"\{\{result(?:\[(-?\d+)\])?(?:\.([\w.]+)|~(.+?))?\}\}")
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def script(*steps):
    """Returns the prompt that plays these steps. The last one repeats if more responses are needed."""
    return MARKER + json.dumps(steps)


def say(*texts, **options):
    """Ends the turn with one text block for each text."""
    return {"texts": texts, **options}


def call(tool, arguments, text=None, **options):
    """Calls a tool, such as Write or mcp__nfltr__spawn_agent, after saying the text."""
    return {"texts": [text] if text else [], "calls": [[tool, arguments]], **options}


def bash(command, **options):
    return call("Bash", {"command": command}, **options)


def fail(status, **options):
    """Answers with an HTTP error, to every retry as well. Also takes retry_after=, in seconds."""
    return {"status": status, **options}


def blocks_of(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def texts_of(message):
    return [block["text"] for block in blocks_of(message) if block["type"] == "text"]


def find_step(messages):
    """Returns the step that is due, and the tool results so far."""
    steps, position, results = [say("There is no script in the prompt.")], 0, []
    for message in messages:
        if message["role"] == "assistant":
            position += 1
            continue
        for block in blocks_of(message):
            if block["type"] == "tool_result":
                results.append("\n".join(texts_of({"content": block.get("content", "")})))
            elif MARKER in block.get("text", ""):
                steps, _ = json.JSONDecoder().raw_decode(block["text"].partition(MARKER)[2])
                position, results = 0, []
    return steps[min(position, len(steps) - 1)], results


def quote(match, results):
    index, path, pattern = match.groups()
    try:
        value = results[int(index or -1)]
        if pattern:
            return re.findall(pattern, value)[0]
        if path:
            value, _ = json.JSONDecoder().raw_decode(value, value.index("{"))
            for key in path.split("."):
                value = value[int(key) if isinstance(value, list) else key]
    except (LookupError, TypeError, ValueError):
        return f"(nothing for {match[0]} in {results})"
    return value if isinstance(value, str) else json.dumps(value)


def expand(value, results):
    if isinstance(value, dict):
        return {key: expand(item, results) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [expand(item, results) for item in value]
    # A script inside a script is for another agent, and quotes that agent's results.
    if isinstance(value, str) and MARKER not in value:
        return QUOTE.sub(lambda match: quote(match, results), value)
    return value


def response_blocks(step):
    """Yields each content block as its empty start and the delta that fills it."""
    for text in step.get("texts", []):
        yield {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    for tool, arguments in step.get("calls", []):
        start = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": tool, "input": {}}
        yield start, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}


def response_events(step, model):
    usage = {
        "input_tokens": step.get("input_tokens", INPUT_TOKENS),
        "cache_read_input_tokens": step.get("cache_tokens", 0),
        "output_tokens": 1,
    }
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    for index, (start, delta) in enumerate(response_blocks(step)):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use" if step.get("calls") else "end_turn"},
        "usage": {"output_tokens": step.get("output_tokens", OUTPUT_TOKENS)},
    }
    yield {"type": "message_stop"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.partition("?")[0] != "/v1/models":
            return self.refuse(fail(404))

        self.server.record(self.headers, None)
        if self.headers["X-Api-Key"] in self.server.refused:
            return self.refuse(fail(401))
        self.reply(200, {"Content-Type": "application/json"}, '{"data": []}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.partition("?")[0] != "/v1/messages":
            return self.refuse(fail(404))

        self.server.record(self.headers, body)
        step = expand(*find_step(body["messages"]))
        time.sleep(step.get("delay", 0))
        if "status" in step:
            return self.refuse(step)

        events = response_events(step, body["model"])
        stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        self.reply(200, {"Content-Type": "text/event-stream"}, stream)

    def refuse(self, step):
        status = step["status"]
        error = {"type": ERROR_TYPES.get(status, "api_error"), "message": f"Scripted error {status}."}
        headers = {"Content-Type": "application/json"}
        if "retry_after" in step:
            headers["Retry-After"] = step["retry_after"]
        self.reply(status, headers, json.dumps({"type": "error", "error": error}))

    def reply(self, status, headers, text):
        body = text.encode()
        try:
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            pass  # The agent was stopped while it waited.

    def log_message(self, *arguments):
        pass


class MessagesApi(ThreadingHTTPServer):
    """Keeps each request in .requests as {api_key, bearer, session, body}, and as a line in record_path."""

    request_queue_size = 128

    def __init__(self, port=0, record_path=None):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.refused = set()  # API keys that may not list the models.
        self.record_path = record_path
        self.lock = threading.Lock()

    @property
    def credentials(self):
        return {request[kind] for request in self.requests for kind in ("api_key", "bearer")} - {None}

    def record(self, headers, body):
        request = {
            "api_key": headers["X-Api-Key"],
            "bearer": headers.get("Authorization", "").removeprefix("Bearer ") or None,
            "session": headers["X-Claude-Code-Session-Id"],
            "body": body,
        }
        with self.lock:
            self.requests.append(request)
            if self.record_path:
                with open(self.record_path, "a") as file:
                    print(json.dumps(request), file=file)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--port", type=int, default=0, help="default: any free one")
    parser.add_argument("--record", metavar="FILE", help="append each request to FILE as a line of JSON")
    options = parser.parse_args()

    api = MessagesApi(options.port, options.record)
    print(api.url, flush=True)
    api.serve_forever()


if __name__ == "__main__":
    main()
