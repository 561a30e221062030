"""A node announces a suspend. The system bus is a private one, on which the test plays logind."""

import os
import select
import signal
import subprocess
from contextlib import ExitStack, closing

import pytest
from jeepney import DBusAddress, HeaderFields, MessageType, new_method_call, new_method_return, new_signal
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

from support.fleet import TIMEOUT, wait_until

MANAGER = DBusAddress("/org/freedesktop/login1", "org.freedesktop.login1", "org.freedesktop.login1.Manager")
BUS_CONFIG = """<busconfig><listen>unix:path={path}</listen><auth>EXTERNAL</auth>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>"""


class Logind:
    def __init__(self, address):
        self.bus, self.lock = open_dbus_connection(address, enable_fds=True), None

    def appear(self):
        self.bus.send(message_bus.RequestName(MANAGER.bus_name))
        return self

    def close(self):
        self.bus.close()
        if self.lock:
            self.lock.close()

    def grant(self):
        """Returns the bus name of the caller."""
        while (call := self.bus.receive(timeout=TIMEOUT)).header.message_type != MessageType.method_call:
            continue
        what, _, _, mode = call.body
        assert (call.header.fields[HeaderFields.member], what, mode) == ("Inhibit", "sleep", "delay")

        ours, theirs = os.pipe()
        self.lock = open(ours, "rb")
        self.bus.send(new_method_return(call, "h", (theirs,)))
        os.close(theirs)
        return call.header.fields[HeaderFields.sender]

    def is_released(self, timeout=0):
        return bool(select.select([self.lock], [], [], timeout)[0])

    def prepare_for_sleep(self, is_asleep, destination=None):
        message = new_signal(MANAGER, "PrepareForSleep", "b", (is_asleep,))
        if destination:
            message.header.fields[HeaderFields.destination] = destination
        self.bus.send(message)


@pytest.fixture
def fleet(impatient_fleet):
    return impatient_fleet


@pytest.fixture
def system_bus(fleet):
    config = fleet.directory / "bus.conf"
    config.write_text(BUS_CONFIG.format(path=fleet.directory / "bus"))
    command = ["dbus-daemon", "--nofork", "--print-address", f"--config-file={config}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.address = process.stdout.readline().strip()
        yield process
        process.kill()


@pytest.fixture
def connect(system_bus):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Logind(system_bus.address)))


@pytest.fixture
def laptop(fleet, node, system_bus):
    """The node, run as a user unit would run it. There is no logind yet."""
    for variable, name in (
        ("XDG_CONFIG_HOME", "config"),
        ("XDG_STATE_HOME", "state"),
        ("XDG_RUNTIME_DIR", "run"),
    ):
        (node.directory / name / "nfltr").symlink_to(".")
        node.environment[variable] = str(node.directory / name)
    node.environment["DBUS_SYSTEM_BUS_ADDRESS"] = system_bus.address
    node["node"].command[1:] = ["--user"]
    node["node"].restart()
    assert fleet.hub.run("echo no logind")["text"] == "no logind\n"
    return node


def test_a_suspend_is_announced_and_loses_no_turn(fleet, laptop, connect):
    hub, logind, gate = fleet.hub, connect().appear(), fleet.gate()
    agent = hub.spawn(gate.script)
    hub.await_log(agent, "started")

    for _ in range(2):
        logind.grant()
        hub.await_node("node")
        assert not logind.is_released()
        logind.prepare_for_sleep(True)
        assert logind.is_released(TIMEOUT)
        laptop["node"].process.send_signal(signal.SIGSTOP)
        assert hub.json("wait", "--timeout", "2s", status=4)["pending"] == [agent]
        assert hub.nodes()["node"]["state"] == "away"
        laptop["node"].process.send_signal(signal.SIGCONT)
        logind.prepare_for_sleep(False)

    gate.open()
    assert ([each["text"] for each in hub.wait(agent)], gate.runs()) == (["done\n"], 1)


def test_a_machine_that_is_shutting_down_takes_no_turn(fleet, laptop, connect):
    hub, logind = fleet.hub, connect().appear()
    logind.grant()
    logind.bus.send(new_signal(MANAGER, "PrepareForShutdown", "b", (True,)))
    wait_until(lambda: hub.nodes()["node"]["free_agents"] == 0)
    agent = hub.spawn("echo later")
    assert hub.json("show", agent)["machine"] is None

    logind.bus.send(new_signal(MANAGER, "PrepareForShutdown", "b", (False,)))
    assert [each["text"] for each in hub.wait(agent)] == ["later\n"]


def test_only_logind_can_put_a_node_to_sleep(laptop, connect):
    logind, stranger = connect().appear(), connect()
    name = logind.grant()
    stranger.prepare_for_sleep(True)
    stranger.prepare_for_sleep(True, destination=name)

    # The bus keeps their order, so the node has seen both once it answers.
    stranger.bus.send_and_get_reply(
        new_method_call(DBusAddress("/", name, "org.freedesktop.DBus.Peer"), "Ping"), timeout=TIMEOUT
    )
    assert "going to sleep" not in laptop["node"].log()


@pytest.mark.parametrize("casualty", ["logind", "bus"])
def test_a_node_does_not_stay_asleep_for_want_of_a_word(fleet, laptop, connect, system_bus, casualty):
    logind = connect().appear()
    logind.grant()
    logind.prepare_for_sleep(True)
    fleet.hub.await_node("node", "away")

    logind.close() if casualty == "logind" else system_bus.kill()
    assert fleet.hub.run("echo awake")["text"] == "awake\n"
