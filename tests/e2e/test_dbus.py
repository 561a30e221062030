"""A stock D-Bus client on the control socket. tests/system covers the system bus and polkit."""

import json
import os
import socket

from jeepney.bus_messages import message_bus

from support.fleet import TIMEOUT

NAME = "xyz.nfltr.Hub1"
HUB = ["/xyz/nfltr/Hub1/hub/nightly", "xyz.nfltr.Hub1.Hub"]


def call(hub, method, *arguments):
    return hub.busctl("hub", "--json=short", "call", NAME, *HUB, method, *arguments)


def tool(hub, method, **arguments):
    return json.loads(json.loads(call(hub, method, "s", json.dumps(arguments)).stdout)["data"][0])


def test_a_script_spawns_and_collects_with_busctl_alone(hub):
    agent = tool(hub, "SpawnAgent", prompt="echo hello")["agent_id"]
    (first,) = tool(hub, "WaitForAgents")["completions"]
    assert (first["agent_id"], first["text"], first["redelivered"]) == (agent, "hello\n", False)

    # busctl has hung up without acknowledging.
    (again,) = tool(hub, "WaitForAgents")["completions"]
    assert (again["seq"], again["redelivered"]) == (first["seq"], True)

    assert call(hub, "Acknowledge", "at", "1", str(first["seq"])).returncode == 0
    assert tool(hub, "WaitForAgents")["completions"] == []

    status = hub.busctl(
        "hub", "get-property", NAME, f"/xyz/nfltr/Hub1/agent/{agent}", f"{NAME}.Agent", "Status"
    )
    assert status.stdout == 's "completed"\n'


def test_text_that_a_dbus_string_cannot_hold_arrives_whole(hub):
    text = "\ufdd0 \uffff \U0010ffff é"
    tool(hub, "SpawnAgent", prompt=f"printf '%s\\0' '{text}'")
    assert tool(hub, "WaitForAgents")["completions"][0]["text"] == text + "\0"


def test_bad_arguments_are_named(hub):
    assert "Not valid JSON" in call(hub, "SpawnAgent", "s", "{").stderr
    assert "prompt is missing" in call(hub, "SpawnAgent", "s", "{}").stderr
    assert "nesting too deep" in call(hub, "SpawnAgent", "s", "[" * 100000).stderr
    assert tool(hub, "ListAgents")["agents"] == []


def test_a_call_that_arrives_with_the_end_of_the_handshake_is_answered(hub):
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(TIMEOUT)
        peer.connect(str(hub["hub"].socket_path))
        peer.sendall(f"\0AUTH EXTERNAL {str(os.geteuid()).encode().hex()}\r\n".encode())
        assert peer.recv(4096).startswith(b"OK ")

        peer.sendall(b"BEGIN\r\n" + message_bus.Hello().serialise(serial=1))
        assert b":1.1\0" in peer.recv(4096)
