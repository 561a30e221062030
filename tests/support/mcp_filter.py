"""Usage: mcp_filter.py RECORD REFUSED_METHOD COMMAND...

Stands between an MCP client and its server. It records each method, and answers one as unknown.
"""

import json
import subprocess
import sys

record_path, refused, *command = sys.argv[1:]
with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as server, open(record_path, "a") as record:
    for line in sys.stdin.buffer:
        message = json.loads(line)
        print(message.get("method"), file=record, flush=True)
        if message.get("method") == refused:
            error = {"code": -32601, "message": "Method not found"}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "error": error}), flush=True)
        else:
            server.stdin.write(line)
