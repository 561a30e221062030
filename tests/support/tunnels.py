"""Servers to expose, and the commands that hold tunnels."""

import json
import queue
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from support.fleet import SANITIZER_REPORT, TIMEOUT


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 18), b""))


def echo(connection):
    while data := connection.recv(1 << 18):
        connection.sendall(data)


def pump(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def server(serve=echo, listener=None):
    """Runs serve(connection) in a thread for each, and yields the port or path."""
    listener = listener or socket.create_server(("127.0.0.1", 0), backlog=2048)

    def run(connection):
        with connection, suppress(OSError):
            serve(connection)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=run, args=listener.accept()[:1], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        name = listener.getsockname()
        yield name if isinstance(name, str) else str(name[1])
        listener.shutdown(socket.SHUT_RDWR)


@contextmanager
def watched_echo():
    """Yields the port of an echo server, and a queue that tells how each of its connections has ended."""
    endings = queue.Queue()

    def watch(connection):
        try:
            echo(connection)
            endings.put("clean")
        except ConnectionResetError:
            endings.put("reset")

    with server(watch) as port:
        yield port, endings


@contextmanager
def held(machine, *arguments):
    """A foreground `expose` or `forward`. Its first line is `.first`, and later ones are errors."""
    with machine.popen("--json", *arguments) as process:
        try:
            process.first = json.loads(process.stdout.readline())
            assert "error" not in process.first, process.first
            yield process
        finally:
            process.terminate()
        assert not SANITIZER_REPORT.search(process.stderr.read())


def next_error(process):
    return json.loads(process.stdout.readline())["error"]


def connect(listen):
    if listen.startswith("unix:"):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(TIMEOUT)
        connection.connect(listen.removeprefix("unix:"))
        return connection
    host, port = listen.rsplit(":", 1)
    return socket.create_connection((host.strip("[]"), int(port)), TIMEOUT)


def echoes(connection, data=b"ping"):
    """Checks one round trip, and returns the connection."""
    connection.sendall(data)
    assert connection.recv(len(data)) == data
    return connection


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def expose(machine, name, target, *options):
    return machine.json("expose", "--persist", "--name", name, target, *options)["address"]


def forward(machine, address, *options):
    return machine.json("forward", "--persist", address, *options)["listen"]


def assert_reset(connection):
    with connection, pytest.raises(ConnectionResetError):
        read_all(connection)


def assert_leads_nowhere(listen):
    """The reset may come before connect() has returned."""
    with pytest.raises(ConnectionResetError), connect(listen) as connection:
        read_all(connection)
