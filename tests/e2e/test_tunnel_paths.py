"""The direct path of tunnels, and whom either path trusts."""

import fcntl
import socket
import struct
from contextlib import closing, suppress

import pytest

from support import wire
from support.fleet import SHELL_NODE, reload, wait_until
from support.proxies import Link
from support.tunnels import (
    assert_leads_nowhere,
    assert_reset,
    connect,
    echoes,
    expose,
    forward,
    free_port,
    read_all,
)


SIOCSIFFLAGS, SIOCSIFADDR = 0x8914, 0x8916


def await_path(machine, daemon, path):
    wait_until(
        lambda: [each["path"] for each in machine.json("status")[daemon]["tunnels"]["peers"]] == [path]
    )


def test_new_sessions_go_direct_while_that_works_and_old_ones_stay(fleet, hub, node, port):
    listen, direct = forward(hub, expose(node, "echo", port)), free_port()
    relayed = echoes(connect(listen))
    assert "to node, through the relay" in hub.ctl("status").stdout

    with closing(Link(direct)) as way:
        node.configure("node", **SHELL_NODE, DirectListen=direct, DirectAddress=f"localhost:{way.port}")
        assert reload(node["node"])
        await_path(hub, "hub", "direct")
        assert "to node, direct" in hub.ctl("status").stdout
        assert "from owner, direct" in node.ctl("status").stdout
        straight = echoes(connect(listen))

    assert_reset(straight)
    await_path(hub, "hub", "relay")
    echoes(connect(listen)).close()
    echoes(relayed)

    node.configure("node", **SHELL_NODE, DirectListen=f"127.0.0.1:{direct}")
    assert reload(node["node"])
    await_path(hub, "hub", "direct")
    straight = echoes(connect(listen))
    fleet.relay["relay"].kill()
    assert_reset(relayed)
    echoes(straight), echoes(connect(listen)).close()

    hub.configure("hub", DirectPaths="no")
    assert reload(hub["hub"])
    assert_reset(straight)
    fleet.relay["relay"].start()
    await_path(hub, "hub", "relay")


@pytest.fixture
def second_address():
    """In the tests' own network namespace."""
    with socket.socket() as handle:
        request = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("192.0.2.7"))
        fcntl.ioctl(handle, SIOCSIFADDR, request)
        yield
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16s24x", b"lo:1"))


def test_a_port_alone_offers_the_addresses_of_the_machine(second_address, fleet, port):
    node = fleet.add_node(DirectListen=free_port())
    listen = forward(fleet.hub, expose(node, "echo", port))
    await_path(fleet.hub, "hub", "direct")
    echoes(connect(listen)).close()


def test_another_machine_at_the_direct_address_gets_no_session(fleet, port):
    direct = f"127.0.0.1:{free_port()}"
    other = fleet.add_node("other", DirectListen=direct)
    node = fleet.add_node(DirectListen=f"127.0.0.1:{free_port()}", DirectAddress=direct)
    expose(other, "echo", "1")

    listen = forward(fleet.hub, expose(node, "echo", port))
    wait_until(lambda: "not certified as this fleet's node" in fleet.hub["hub"].log())
    echoes(connect(listen)).close()
    await_path(fleet.hub, "hub", "relay")


def test_strangers_at_the_direct_port_are_few_and_lock_nobody_out(fleet, port):
    direct = f"127.0.0.1:{free_port()}"
    node = fleet.add_node(DirectListen=direct)
    strangers = [connect(direct) for _ in range(65)]
    strangers[0].settimeout(4)
    assert read_all(strangers[0]) == b""

    forward(fleet.hub, expose(node, "echo", port))
    await_path(fleet.hub, "hub", "direct")
    strangers[2].sendall(b"GET / HTTP/1.1\r\n\r\n")
    for each in strangers:
        each.settimeout(12)
        with each, suppress(ConnectionResetError):
            assert len(read_all(each)) < 10


def test_a_revocation_travels_on_a_link_and_cuts_a_direct_one(fleet, port):
    # With no node in the fleet, the owner's link is the only way for the news.
    serving, stolen = fleet.add_hub("serving", DirectListen=f"127.0.0.1:{free_port()}"), fleet.add_hub(
        "stolen"
    )
    listen = forward(stolen, expose(serving, "echo", port))
    await_path(stolen, "hub", "direct")
    connection, kept = echoes(connect(listen)), echoes(connect(forward(fleet.hub, "serving/echo")))

    fleet.hub.ctl("revoke", "stolen")
    assert_reset(connection)
    wait_until(lambda: "Denied a link: The key of stolen has been revoked." in serving["hub"].log())
    assert_leads_nowhere(listen)
    echoes(kept).close()


def test_a_relay_cannot_lead_a_tunnel_to_another_machine(fleet, hub, node, port):
    other, relay = fleet.add_node("other"), fleet.relay["relay"]
    expose(other, "echo", port)
    relay.stop()
    for old, new in ("node", "gone"), ("other", "node"):
        assert wire.query(
            relay.state, "UPDATE machines SET name = ? WHERE name = ? RETURNING name", new, old
        )
    relay.start()

    wait_until(lambda: "not certified" in hub.ctl("dial", "node/echo", stdin="secret", status=3).stderr)
    assert "tunnel_sessions_begun_total 0\n" in other.ctl("metrics").stdout


def test_a_machine_that_is_too_old_is_named(fleet, hub, node, client):
    node["node"].stop()
    client(wire.identity_of(node["node"]).relay_key).connect()
    assert "node is too old for tunnels" in hub.ctl("dial", "node/echo", status=3).stderr
