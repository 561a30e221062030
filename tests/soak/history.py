"""What a soak saw from the outside. Times are in seconds, on this machine's monotonic clock."""

from dataclasses import dataclass, field

# Short enough to be passed often, yet longer than a heartbeat and the longest pause before a redial.
LOST_AFTER = 20
LAUNCHES = "/srv/soak/launches"


@dataclass
class Turn:
    """A job whose answer is its token on so many numbered lines, half of them after a pause."""

    token: str
    kind: str  # short, long, stopped, continued or workspace
    lines: int
    seconds: float
    number: int = 1
    asked: float = 0
    agent: str | None = None
    acknowledged: float | None = None
    was_stopped: bool = False

    def script(self):
        count, half = f"seq -f '{self.token} %.0f'", self.lines // 2
        steps = [f"echo {self.token} >>{LAUNCHES}", f"{count} 1 {half}", f"sleep {self.seconds}"]
        if self.kind == "workspace":
            steps.append(f"echo {self.token} >edit")
        return "\n".join([*steps, f"{count} {half + 1} {self.lines}"])

    def answer(self):
        return "".join(f"{self.token} {line + 1}\n" for line in range(self.lines))


@dataclass
class Delivery:
    """A completion as one reader got it."""

    asked: float
    at: float
    completion: dict
    answer: str
    patch: str | None = None
    fate: str = "unknown"  # consumed once the hub confirms that, or abandoned on purpose


@dataclass
class Fault:
    kind: str
    host: str
    target: str  # hub, relay, node, launcher, worker, host or link
    seconds: float = 0
    start: float = 0
    end: float = 0
    agent: str | None = None


@dataclass
class Usage:
    """What a daemon holds while the fleet is idle."""

    pid: str
    descriptors: int
    mounts: int
    memory: int


@dataclass
class History:
    turns: list[Turn] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    launches: list[tuple[str, str]] = field(default_factory=list)  # token and node
    last_seq: int = 0
    # Before and after the stretch in which no daemon is killed.
    usage_before: dict[str, Usage] = field(default_factory=dict)
    usage_after: dict[str, Usage] = field(default_factory=dict)
    leftovers: list[str] = field(default_factory=list)
    surprises: list[str] = field(default_factory=list)
