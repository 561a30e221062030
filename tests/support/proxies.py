"""What stands between a machine and the relay: a bad link, or nginx as docs/relay.md sets it up."""

import asyncio
import shutil
import socket
import subprocess
import threading
from contextlib import suppress

from support.fleet import TIMEOUT, wait_until
from support.source import examples


def reroute(machine, name, port):
    """Restarts a daemon so that it dials another port."""
    machine.environment["NFLTR_RELAY_PORT"] = str(port)
    machine[name].restart()


class Link:
    """Forwards TCP on loopback. `rates` is bytes a second, up and down; `max_age` is in seconds."""

    def __init__(self, target, rates=(None, None), max_age=None):
        self.target, self.rates, self.max_age = target, rates, max_age
        self.n_connections = self.n_frozen = 0
        self.transports = set()
        # While this is set, a connection waits once it has carried that many bytes one way.
        self.hold_after = None
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self.listener.getsockname()[1]
        self.loop, self.closing = asyncio.new_event_loop(), asyncio.Event()
        self.thread = threading.Thread(target=self.loop.run_until_complete, args=[self.serve()])
        self.thread.start()

    def freeze(self):
        """The connections that exist carry nothing more, not even their end."""
        self.n_frozen = self.n_connections

    def cut(self):
        """The connections that exist are closed."""

        async def abort():
            for transport in self.transports:
                transport.abort()

        asyncio.run_coroutine_threadsafe(abort(), self.loop).result(TIMEOUT)

    async def serve(self):
        async with await asyncio.start_server(self.forward, sock=self.listener, backlog=1024):
            await self.closing.wait()
            for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def copy(self, number, reader, writer, rate):
        n_carried = 0
        with suppress(OSError):
            while (data := await reader.read(rate // 20 if rate else 1 << 16)) and number > self.n_frozen:
                writer.write(data)
                await writer.drain()
                await asyncio.sleep(len(data) / rate if rate else 0)
                n_carried += len(data)
                while self.hold_after and n_carried >= self.hold_after:
                    await asyncio.sleep(0.02)
        if number <= self.n_frozen:
            await self.closing.wait()
        writer.close()

    async def forward(self, near_reader, near_writer):
        number = self.n_connections = self.n_connections + 1
        writers = [near_writer]
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
            writers.append(far_writer)
            self.transports.update(writer.transport for writer in writers)
            up = self.copy(number, near_reader, far_writer, self.rates[0])
            down = self.copy(number, far_reader, near_writer, self.rates[1])
            await asyncio.wait([asyncio.create_task(up), asyncio.create_task(down)], timeout=self.max_age)
        for writer in writers:
            writer.transport.abort()
            self.transports.discard(writer.transport)

    def close(self):
        self.loop.call_soon_threadsafe(self.closing.set)
        self.thread.join(TIMEOUT)
        self.loop.close()


class Nginx:
    """Its port is known from the start, since the relay's address names it."""

    def __init__(self, directory):
        self.directory, self.process = directory, None
        directory.mkdir()
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.listener.setblocking(False)
        self.port = self.listener.getsockname()[1]

    def start(self, certificates, upstream, settings="", with_shares=False):
        server = "".join(examples("relay.md", "nginx")[: 1 + with_shares])
        server = server.replace("/etc/nfltr/shares/fullchain.pem", f"{certificates}/share.crt")
        server = server.replace("/etc/nfltr/shares/privkey.pem", f"{certificates}/tls.key")
        server = server.replace(":7443", f":{upstream}").replace(" 443", f" 127.0.0.1:{self.port}")
        server = server.replace("/var/lib/nfltr/relay", str(certificates))
        paths = "".join(
            f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.directory / "nginx.conf").write_text(
            "daemon off; pid pid; events { worker_connections 1000; }"
            f"http {{ access_log off; {paths} {settings} {server} }}"
        )
        # This is how nginx hands its sockets to a new binary.
        self.process = subprocess.Popen(
            [shutil.which("nginx") or "/usr/sbin/nginx", "-e", "stderr", "-p", self.directory]
            + ["-c", "nginx.conf"],
            env={"NGINX": f"{self.listener.fileno()};"},
            pass_fds=[self.listener.fileno()],
            stdin=subprocess.DEVNULL,
        )
        wait_until((self.directory / "pid").exists)

    def close(self):
        self.listener.close()
        if self.process:
            self.process.terminate()
            self.process.wait(TIMEOUT)
