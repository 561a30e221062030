"""docs/link.md, as stock HTTP/2 (the h2 package) finds it at a node's direct port."""

import socket
import ssl

import h2.config
import h2.connection
import pytest
from h2 import events

from support import wire
from support.channel import certified
from support.fleet import SHELL_NODE, TIMEOUT, reload
from support.footprint import KIB, MIB
from support.tunnels import expose, free_port, read_all, server

TUNNEL_CLOSED, PROTOCOL_ERROR = 0x6E660002, 1


class Opener(h2.connection.H2Connection):
    def __init__(self, port, pem, versions):
        super().__init__(h2.config.H2Configuration(validate_outbound_headers=False, header_encoding="utf-8"))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.load_cert_chain(pem)
        context.set_alpn_protocols(versions)
        self.socket = context.wrap_socket(socket.create_connection(("127.0.0.1", port), TIMEOUT))
        self.events = []
        self.initiate_connection()
        self.expect(events.RemoteSettingsChanged)

    def expect(self, kind, answers=True):
        """Sends what is due, and returns the first event of that kind."""
        while not (found := [event for event in self.events if isinstance(event, kind)]):
            if answers:
                self.socket.sendall(self.data_to_send())
            data = self.socket.recv(MIB)
            assert data, f"The node has hung up after {self.events[-3:]}"
            self.events += self.receive_data(data)
        self.events.remove(found[0])
        return found[0]

    def open(self, service):
        stream = self.get_next_available_stream_id()
        self.send_headers(
            stream, [(":method", "CONNECT"), (":authority", "link"), ("nfltr-target", service)]
        )
        return stream


@pytest.fixture
def direct(fleet, hub, node):
    """The node, and a function that opens a link to it as the hub."""
    port, pem, links = free_port(), fleet.directory / "hub.pem", []
    node.configure("node", **SHELL_NODE, DirectListen=f"127.0.0.1:{port}")
    assert reload(node["node"])
    pem.write_bytes(certified(wire.identity_of(hub["hub"])))

    def connect(*versions):
        links.append(Opener(port, pem, versions or ["nfltr-link/1"]))
        return links[-1]

    yield node, connect
    for link in links:
        link.socket.close()


def test_the_version_is_negotiated(direct):
    _, connect = direct
    assert connect("nfltr-link/2", "nfltr-link/1").socket.selected_alpn_protocol() == "nfltr-link/1"
    with pytest.raises(ssl.SSLError, match="(?i)no.application.protocol|reason.1120"):
        connect("nfltr-link/2", "h2")


def test_sessions_open_half_close_and_abort(direct):
    node, connect = direct
    with server(lambda connection: connection.sendall(read_all(connection).upper())) as port:
        expose(node, "shout", port)
        link = connect()

        link.send_data(link.open("shout"), b"hello", end_stream=True)
        assert link.expect(events.ResponseReceived).headers == [(":status", "200")]
        assert link.expect(events.DataReceived).data == b"HELLO"
        link.expect(events.StreamEnded)

        link.open("whisper")
        refusal = dict(link.expect(events.ResponseReceived).headers)
        assert (refusal[":status"], refusal["nfltr-error"]) == ("404", "NOT_FOUND")

        stream = link.open("shout")
        link.expect(events.ResponseReceived)
        node.ctl("tunnels", "--remove", "shout")
        reset = link.expect(events.StreamReset)
        assert (reset.stream_id, reset.error_code) == (stream, TUNNEL_CLOSED)


def test_a_reader_that_gives_no_credit_gets_one_window_and_pings_go_on(direct):
    node, connect = direct
    with server(lambda connection: connection.sendall(bytes(MIB))) as port:
        expose(node, "flood", port)
        link = connect()
        link.increment_flow_control_window(MIB)
        link.open("flood")

        received = 0
        while received < link.local_settings.initial_window_size:
            received += len(link.expect(events.DataReceived).data)
        link.ping(b"still me")
        link.expect(events.PingAckReceived)
        assert received == link.local_settings.initial_window_size
        assert not any(isinstance(event, events.DataReceived) for event in link.events)


def test_an_open_past_the_announced_limit_ends_the_link(direct):
    link = direct[1]()
    assert link.remote_settings.initial_window_size == 128 * KIB
    assert link.remote_settings.max_concurrent_streams == 4096
    link.ping(b"settings")
    link.expect(events.PingAckReceived)

    # Refused streams stay open until the opener resets them.
    link.remote_settings.max_concurrent_streams = 5000
    link.remote_settings.acknowledge()
    for _ in range(4097):
        link.open("absent")
    link.socket.sendall(link.data_to_send())
    # The answer to a ping could meet a closed socket.
    assert link.expect(events.ConnectionTerminated, answers=False).error_code == PROTOCOL_ERROR
