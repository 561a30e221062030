"""A real terminal: a tmux server of the test's own, with a shell that has one machine's environment."""

import subprocess

from support.fleet import TIMEOUT, wait_until

BASH = "bash --norc --noprofile"


class Terminal:
    def __init__(self, machine, shell=BASH, columns=100, lines=24):
        self.socket, self.n_commands = machine.directory / "tmux", 0
        path = f"{machine.build_dir}:/usr/bin:/bin"
        self.environment = {**machine.environment, "PATH": path, "LANG": "C.UTF-8", "SHELL": "/bin/sh"}
        self.tmux(
            "new-session", "-d", "-x", columns, "-y", lines, "-c", machine.directory, f"PS1='$ ' {shell}"
        )
        self.await_text("$")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        print(self.screen())
        self.tmux("kill-server")

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *map(str, arguments)]
        return subprocess.check_output(command, env=self.environment, text=True, timeout=TIMEOUT)

    def type(self, text):
        self.tmux("send-keys", "-l", text)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def screen(self, colour=False):
        return self.tmux("capture-pane", "-p", *(["-e"] if colour else []))

    def await_text(self, text):
        """Returns the screen."""
        return wait_until(lambda: text in (screen := self.screen()) and screen)

    def run(self, command):
        """Clears the screen, and returns it once the command has ended."""
        self.n_commands += 1
        self.type(f"printf '\\33[H\\33[2J'; {command}; echo ended-$(({self.n_commands}))\n")
        return self.await_text(f"ended-{self.n_commands}").partition("ended-")[0]
