"""A stock D-Bus client on the control socket. tests/system covers the system bus and polkit."""

import json
import os
import socket

from jeepney import DBusAddress, HeaderFields, new_method_call
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

from support.fleet import TIMEOUT
from support.installed import CLI_HUB_PATH

NAME = "xyz.nfltr.Hub1"


def test_a_script_spawns_and_collects_with_busctl_alone(hub):
    agent = hub.tool("SpawnAgent", prompt="echo hello")["agent_id"]
    (first,) = hub.tool("WaitForAgents")["completions"]
    assert (first["agent_id"], first["text"], first["redelivered"]) == (agent, "hello\n", False)

    # busctl has hung up without acknowledging.
    (again,) = hub.tool("WaitForAgents")["completions"]
    assert (again["seq"], again["redelivered"]) == (first["seq"], True)

    assert hub.call("Acknowledge", "at", "1", str(first["seq"])).returncode == 0
    assert hub.tool("WaitForAgents")["completions"] == []

    status = hub.busctl(
        "hub", "get-property", NAME, f"/xyz/nfltr/Hub1/agent/{agent}", f"{NAME}.Agent", "Status"
    )
    assert status.stdout == 's "completed"\n'


def test_a_stopping_hub_passes_no_completion_to_a_reader_that_could_not_acknowledge_it(hub):
    address = f"unix:path={hub['hub'].socket_path}"
    cli = DBusAddress(CLI_HUB_PATH, NAME, f"{NAME}.Hub")
    wait = new_method_call(cli, "WaitForAgents", "s", ("{}",))
    hub.spawn("true")

    with open_dbus_connection(address) as holder, open_dbus_connection(address) as other:
        assert json.loads(holder.send_and_get_reply(wait, timeout=TIMEOUT).body[0])["completions"]
        other.send(wait)
        # Its answer shows that the hub has the wait.
        other.send_and_get_reply(new_method_call(cli, "ListAgents", "s", ("{}",)), timeout=TIMEOUT)
        hub["hub"].stop()
        reply = other.receive(timeout=TIMEOUT)
    assert (
        reply.header.fields.get(HeaderFields.error_name) == "xyz.nfltr.Error.daemon_unreachable"
    ), reply.body


def test_text_that_a_dbus_string_cannot_hold_arrives_whole(hub):
    text = "\ufdd0 \uffff \U0010ffff é"
    hub.tool("SpawnAgent", prompt=f"printf '%s\\0' '{text}'")
    assert hub.tool("WaitForAgents")["completions"][0]["text"] == text + "\0"


def test_bad_arguments_are_named(hub):
    assert "Not valid JSON" in hub.call("SpawnAgent", "s", "{").stderr
    assert "prompt is missing" in hub.call("SpawnAgent", "s", "{}").stderr
    assert "nesting too deep" in hub.call("SpawnAgent", "s", "[" * 100000).stderr
    assert hub.tool("ListAgents")["agents"] == []


def test_a_call_that_arrives_with_the_end_of_the_handshake_is_answered(hub):
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(TIMEOUT)
        peer.connect(str(hub["hub"].socket_path))
        peer.sendall(f"\0AUTH EXTERNAL {str(os.geteuid()).encode().hex()}\r\n".encode())
        assert peer.recv(4096).startswith(b"OK ")

        peer.sendall(b"BEGIN\r\n" + message_bus.Hello().serialise(serial=1))
        assert b":1.1\0" in peer.recv(4096)


def test_wait_in_plain_values_tells_a_timeout_from_nothing_left(fleet, hub):
    def call(*arguments):
        return json.loads(hub.call(*arguments).stdout)["data"]

    gate = fleet.gate()
    agent, _ = call("Spawn", "ss", gate.script, '{"machine": "node"}')
    assert call("Wait", "st", agent, "1") == [0, 0, "timed_out", ""]
    gate.open()
    assert call("Wait", "st", agent, "20000") == [1, 1, "completed", ""]
    hub.call("Acknowledge", "at", "1", "1")
    assert call("Wait", "st", agent, "20000") == [0, 0, "none", ""]
