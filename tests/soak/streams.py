"""Sessions whose every byte is known in advance, and what each of their ends has seen."""

import math
import random
import select
import socket
import struct
import time
from dataclasses import dataclass, field

PIECE = 1 << 16
# A prime, so that no lost or repeated buffer leaves a stream in step with it.
PERIOD = 1048573
PATTERN = memoryview(random.Random(0).randbytes(PERIOD) * 2)
NUMBER = struct.Struct("!Q")


@dataclass
class End:
    """It sends `size` bytes and half-closes. If it `answers`, it does so after the other end."""

    size: int
    offset: int
    answers: bool = False
    pause: float = 0
    is_stuck: bool = False

    n_received: int = 0
    is_intact: bool = True
    saw_clean_end: bool = False
    began: float = None
    ended: float = None

    def piece(self, position, size):
        start = (self.offset + position) % PERIOD
        return PATTERN[start:][: min(size, self.size - position)]

    def play(self, connection, other, release):
        """One thread sends and receives: a reset is reported once, and a second would see a clean end."""
        self.began = time.monotonic()
        try:
            connection.setblocking(False)
            self._exchange(connection, other, release)
        except OSError:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        finally:
            self.ended = time.monotonic()

    def _exchange(self, connection, other, release):
        poller, n_sent, has_shut = select.poll(), 0, False
        while not (has_shut and self.saw_clean_end):
            reads = not self.saw_clean_end and (not self.is_stuck or release.is_set())
            writes = not has_shut and (self.saw_clean_end or not self.answers)
            poller.register(connection, select.POLLIN * reads | select.POLLOUT * writes)
            events = sum(each for _, each in poller.poll(100 if self.is_stuck else None))

            if events & select.POLLERR and not reads:
                raise ConnectionResetError
            if events & ~select.POLLOUT and reads:
                self._take(connection.recv(PIECE), other)
            elif events & select.POLLHUP:
                release.wait(0.1)
            if events & select.POLLOUT:
                n_sent += connection.send(self.piece(n_sent, PIECE))
                if has_shut := n_sent == self.size:
                    connection.shutdown(socket.SHUT_WR)

    def _take(self, data, other):
        self.is_intact &= data == bytes(other.piece(self.n_received, len(data)))
        self.n_received += len(data)
        self.saw_clean_end = not data
        if self.pause:
            time.sleep(self.pause)


@dataclass
class Session:
    client: End
    server: End
    asked: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, dice, up, down):
        return cls(End(up, dice.randrange(PERIOD)), End(down, dice.randrange(PERIOD)))

    @classmethod
    def at_random(cls, dice):
        """From nothing to 8 MiB each way, with every order of magnitude as likely."""
        session = cls.of(dice, *(int(math.exp(dice.uniform(0, math.log(8 << 20)))) - 1 for _ in range(2)))
        ends = session.client, session.server
        dice.choice(ends).answers = dice.random() < 0.5
        dice.choice(ends).pause = dice.choice([0, 0, 0.002, 0.02])
        return session

    @classmethod
    def stuck(cls, dice):
        """More than all the buffers on the way hold."""
        session = cls.of(dice, 0, 64 << 20)
        session.client.is_stuck = True
        return session

    def views(self):
        """Each end, with the one whose bytes it gets."""
        return (self.client, self.server), (self.server, self.client)

    def is_whole(self):
        return all(end.saw_clean_end and end.n_received == other.size for end, other in self.views())
