"""The installed package, as one account on a test host uses it."""

import json

from support.fleet import wait_until


SHELL_NODE = ["--harness", "shell", "--allow-all-tools", "--max-agents", "8"]
HUB = "xyz.nfltr.Hub1"
CLI_HUB_PATH = "/xyz/nfltr/Hub1/hub/cli"

# Says that it has started, then waits for Account.release().
HELD_JOB = "echo run >>runs; echo started >&2; until [ -e go ]; do sleep 0.05; done; cat runs"


def agent_path(agent):
    escaped = "".join(
        c if c.isalpha() or (c.isdigit() and position > 0) else f"_{ord(c):02x}"
        for position, c in enumerate(agent)
    )
    return f"/xyz/nfltr/Hub1/agent/{escaped}"


def scope_of(agent):
    return f"nfltr-agent-{agent}-1.scope"


class Account:
    """Root, who has the system's units, or a user, who has their own."""

    def __init__(self, host, user=None):
        self.host, self.user = host, user
        self.manager = "--user" if user else "--system"
        self.state = f"/home/{user}/.local/state/nfltr" if user else "/var/lib/nfltr"
        self.config = f"/home/{user}/.config/nfltr" if user else "/etc/nfltr"

    def run(self, command, status=0, **options):
        """Checks the exit status, unless that is None."""
        result = self.host.run(command, user=self.user, check=False, **options)
        assert status in (None, result.returncode), f"{result.args}: {result.stdout}{result.stderr}"
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run(["nfltrctl", "--json", *arguments], **options).stdout)

    def systemctl(self, *arguments, **options):
        return self.run(["systemctl", self.manager, *arguments], **options).stdout.strip()

    def busctl(self, *arguments, **options):
        return self.run(["busctl", self.manager, *arguments], **options)

    def set_up(self):
        self.run(["nfltrctl", "setup", *SHELL_NODE])
        return self

    def answer(self, prompt):
        return self.run("nfltrctl spawn --wait -", stdin=prompt).stdout

    def start(self, prompt=HELD_JOB):
        """Returns the agent's id once its log says that it has started."""
        agent = self.json("spawn", "-", stdin=prompt)["agent_id"]
        wait_until(lambda: "started" in self.run(["nfltrctl", "logs", agent]).stdout, what="the agent")
        return agent

    def workspace(self, agent):
        return f"{self.state}/launcher/agents/{agent}/workspace"

    def release(self, agent):
        self.host.run(["touch", f"{self.workspace(agent)}/go"])

    def completion(self, agent):
        (completion,) = self.json("wait", agent, status=None)["completions"]
        return completion
