"""The soak's users: they spawn, stop, continue and collect, by D-Bus and with nfltrctl."""

import contextlib
import json
import random
import subprocess
import time

from jeepney import DBusAddress, DBusErrorResponse, Properties, new_method_call
from jeepney.auth import AuthenticationError
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

from soak.history import Delivery, Turn
from soak.testbed import HUB_SOCKET, REPOSITORY
from support.installed import CLI_HUB_PATH, HUB, agent_path

CLI_HUB = DBusAddress(CLI_HUB_PATH, HUB, f"{HUB}.Hub")
KINDS = {"short": 82, "long": 5, "stopped": 3, "continued": 7, "workspace": 3}
PATIENCE = 300


def make_turn(seed, index):
    rng = random.Random(f"{seed} {index}")
    (kind,) = rng.choices(list(KINDS), KINDS.values())
    seconds = round(rng.uniform(2, 8), 1) if kind in ("long", "stopped") else 0.05
    # The largest is more than a spool event or a reply holds.
    (lines,) = rng.choices([2, 40, 6000], [60, 38, 2])
    return Turn(f"{index}-{rng.getrandbits(32):08x}", kind, lines, seconds)


class HubGone(Exception):
    pass


class Connection:
    """To the hub's control socket. After HubGone, the next call connects again."""

    def __init__(self, host):
        self.host, self.bus = host, None

    def close(self):
        if self.bus:
            self.bus.close()
        self.bus = None

    def send(self, message):
        try:
            self.bus = self.bus or open_dbus_connection(f"unix:path={self.host.path(HUB_SOCKET)}")
            return unwrap_msg(self.bus.send_and_get_reply(message, timeout=PATIENCE))
        except (OSError, AuthenticationError, DBusErrorResponse) as error:
            if isinstance(error, DBusErrorResponse) and error.name != "xyz.nfltr.Error.daemon_unreachable":
                raise
            self.close()
            time.sleep(0.2)
            raise HubGone from error

    def tool(self, method, **arguments):
        return json.loads(self.send(new_method_call(CLI_HUB, method, "s", (json.dumps(arguments),)))[0])

    def agent(self, agent, method, signature, *arguments):
        address = DBusAddress(agent_path(agent), HUB, f"{HUB}.Agent")
        return self.send(new_method_call(address, method, signature, arguments))[0].decode(errors="replace")

    def last_seq(self):
        return self.send(Properties(CLI_HUB).get("LastSeq"))[0][1]

    def agents(self):
        page = self.tool("ListAgents")
        agents = page["agents"]
        while page["next_after"]:
            page = self.tool("ListAgents", after=page["next_after"])
            agents += page["agents"]
        return {agent["agent_id"] for agent in agents}


def insist(action):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(HubGone):
            return action()
    raise TimeoutError(f"The hub has been gone for {PATIENCE} s")


class Clients:
    def __init__(self, host, history):
        self.host, self.history = host, history
        self.is_done = False
        self.awaited, self.ended = set(), set()
        self.to_continue, self.continuations = {}, {}

    def unfinished(self):
        self.awaited -= self.awaited & self.ended
        return self.awaited

    def note_acknowledged(self, turn):
        turn.acknowledged = time.monotonic()
        self.awaited.add((turn.agent, turn.number))

    def spawn_in_repository(self, turn):
        options = ["--repo", REPOSITORY, "--mutates-workspace", "--request-id", turn.token]
        with contextlib.suppress(RuntimeError):
            result = self.host.run(
                ["nfltrctl", "spawn", *options, turn.script()], timeout=PATIENCE, check=False
            )
            if result.returncode == 0:
                return result.stdout.strip()
        time.sleep(1)
        raise HubGone

    def spawn(self, connection, turn, **constraints):
        def attempt():
            if turn.kind == "workspace":
                return self.spawn_in_repository(turn)
            arguments = {"prompt": turn.script(), "request_id": turn.token, "constraints": constraints}
            return connection.tool("SpawnAgent", **arguments)["agent_id"]

        turn.asked = time.monotonic()
        self.history.turns.append(turn)
        if turn.kind == "continued":
            self.to_continue[turn.token] = turn
        turn.agent = insist(attempt)
        self.note_acknowledged(turn)

    def stop(self, turn, delay):
        time.sleep(delay)
        turn.was_stopped = True
        with contextlib.closing(Connection(self.host)) as connection:
            try:
                insist(lambda: connection.tool("StopAgent", agent_id=turn.agent))
            except DBusErrorResponse:
                # It may be archived by now.
                if (turn.agent, 1) not in self.ended:
                    raise

    def continue_after(self, connection, delivery):
        """Comes before the acknowledgement, so after a fault another reader repeats the request."""
        first = self.to_continue.get(delivery.answer.partition(" ")[0])
        if not first or delivery.completion["state"] != "completed" or delivery.completion["superseded"]:
            return

        agent = delivery.completion["agent_id"]
        fresh = Turn(
            f"{first.token}-2", "continuation", first.lines, first.seconds, 2, time.monotonic(), agent
        )
        turn = self.continuations.setdefault(agent, fresh)
        if turn is fresh:
            self.history.turns.append(turn)
        connection.tool("SendMessage", agent_id=agent, text=turn.script(), request_id=turn.token)
        self.note_acknowledged(turn)

    def record(self, asked, at, completion, answer=None, patch=None):
        answer = answer or completion["text"] or completion["partial_answer"] or ""
        delivery = Delivery(asked, at, completion, answer, patch)
        self.history.deliveries.append(delivery)
        return delivery

    def note_end(self, completion):
        self.ended.add((completion["agent_id"], completion["turn"]))

    def take(self, connection, asked, at, completion):
        agent, number, answer, patch = completion["agent_id"], completion["turn"], None, None
        if completion["next_offset"] and completion["state"] == "completed":
            answer = connection.agent(agent, "ReadAnswer", "u", number)
        if completion["sha"] and completion["state"] == "completed":
            patch = connection.agent(agent, "ReadPart", "sut", "patch", number, 0)
        return self.record(asked, at, completion, answer, patch)

    def read_batch(self, connection, rng):
        asked = time.monotonic()
        completions = connection.tool("WaitForAgents", timeout_ms=2000)["completions"]
        at = time.monotonic()
        if not completions:
            return time.sleep(0.2)

        deliveries = [self.take(connection, asked, at, completion) for completion in completions]
        if rng.random() < 0.01:
            for delivery in deliveries:
                delivery.fate = "abandoned"
            return connection.close()

        for delivery in deliveries:
            self.continue_after(connection, delivery)
            self.note_end(delivery.completion)
        connection.send(new_method_call(CLI_HUB, "Acknowledge", "at", ([c["seq"] for c in completions],)))
        for delivery in deliveries:
            delivery.fate = "consumed"

    def read_by_bus(self, seed):
        rng = random.Random(seed)
        with contextlib.closing(Connection(self.host)) as connection:
            while not self.is_done:
                with contextlib.suppress(HubGone):
                    self.read_batch(connection, rng)

    def read_by_command(self):
        while not self.is_done:
            time.sleep(1)
            asked = time.monotonic()
            with contextlib.suppress(RuntimeError):
                pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
                with self.host.popen(["nfltrctl", "--json", "wait", "--timeout", "5s"], **pipes) as process:
                    # A crash of its host may cut the last line short.
                    for line in (line for line in process.stdout if line.endswith("\n")):
                        for completion in json.loads(line).get("completions", []):
                            self.record(asked, time.monotonic(), completion)
                            self.note_end(completion)
