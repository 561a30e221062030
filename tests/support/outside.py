"""A network of its own that only a real proxy reaches, and a private CA for the servers in it."""

import ctypes
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from support.certificates import make_authority
from support.fleet import TIMEOUT, wait_until
from support.isolation import CLONE_NEWNET
from support.tunnels import pump

CAPABILITY_V3, INHERITABLE, CAP_NET_ADMIN = 0x20080522, 2, 12
PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE = 47, 2
# From the ranges for documentation. Only the namespace outside has them.
ADDRESS, ADDRESS6 = "192.0.2.7", "2001:db8::7"
USER, PASSWORD = "me", "hush-1"


def enter_new_network():
    """A test that is not root would lose its capabilities at exec, and ip(8) needs one."""
    libc, header, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(CAPABILITY_V3, 0), (ctypes.c_uint32 * 6)()
    assert libc.unshare(CLONE_NEWNET) == 0 and libc.capget(header, sets) == 0
    sets[INHERITABLE] |= 1 << CAP_NET_ADMIN
    assert libc.capset(header, sets) == 0
    assert libc.prctl(PR_CAP_AMBIENT, *map(ctypes.c_ulong, (PR_CAP_AMBIENT_RAISE, CAP_NET_ADMIN, 0, 0))) == 0


class Outside(ExitStack):
    """tinyproxy runs there. The test's own network reaches it at .proxy, and nothing else there."""

    def __init__(self, directory):
        super().__init__()
        self.directory, self.log = directory, directory / "proxy.log"
        self.ca, self.chain, self.key = make_authority(directory, ADDRESS, ADDRESS6)
        # A namespace belongs to a thread, and a socket stays in the one where it was made.
        self.thread = self.enter_context(ThreadPoolExecutor(1))
        self.call(enter_new_network)
        script = f"link set lo up\naddress add {ADDRESS} dev lo\naddress add {ADDRESS6} dev lo nodad\n"
        self.call(subprocess.run, ["ip", "-batch", "-"], input=script, text=True, check=True)

    def call(self, function, *arguments, **options):
        return self.thread.submit(function, *arguments, **options).result(TIMEOUT)

    def listen(self, port, address=ADDRESS):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return self.call(socket.create_server, (address, port), family=family)

    def start_proxy(self, *ports):
        """It allows CONNECT to these ports."""
        lines = ["Port 3128", "Listen 127.0.0.1", f"BasicAuth {USER} {PASSWORD}", "LogLevel Connect"]
        config = self.directory / "proxy.conf"
        config.write_text("\n".join([*lines, *(f"ConnectPort {port}" for port in ports), ""]))
        with self.log.open("w") as log:
            process = self.call(
                subprocess.Popen, ["tinyproxy", "-d", "-c", config], stdout=log, env={"PATH": "/usr/bin"}
            )
        self.callback(process.wait)
        self.callback(process.kill)

        def is_listening():
            with self.call(socket.socket) as probe:
                return probe.connect_ex(("127.0.0.1", 3128)) == 0

        wait_until(is_listening)
        door = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(door.shutdown, socket.SHUT_RDWR)
        self.proxy = f"127.0.0.1:{door.getsockname()[1]}"
        threading.Thread(target=self.admit, args=[door], daemon=True).start()

    def admit(self, door):
        def join(near, far):
            with near, far:
                back = threading.Thread(target=pump, args=[far, near], daemon=True)
                back.start()
                pump(near, far)
                back.join()

        while True:
            try:
                ends = door.accept()[0], self.call(socket.create_connection, ("127.0.0.1", 3128))
            except (OSError, RuntimeError):
                return
            threading.Thread(target=join, args=ends, daemon=True).start()

    def move(self, server, port):
        """Makes an HTTP server that has not started serve HTTPS there. Returns its URL."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.chain, self.key)
        server.socket.close()
        server.socket = context.wrap_socket(self.listen(port), True, do_handshake_on_connect=False)
        return f"https://{ADDRESS}:{port}"

    @contextmanager
    def serving(self, directory, port):
        handler = partial(SimpleHTTPRequestHandler, directory=directory)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            url = self.move(server, port)
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield url
            finally:
                server.shutdown()
