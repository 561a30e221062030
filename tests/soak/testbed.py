"""The soak's fleet: a relay, a hub and three nodes, each on a host of its own."""

import re
from pathlib import Path

from soak.history import LAUNCHES, LOST_AFTER, Usage
from support.installed import SHELL_NODE, Account

NODES = ("node1", "node2", "node3")
DAEMONS = {"relay": ["relay"], "hub": ["hub"], **{node: ["node", "launcher"] for node in NODES}}
REPOSITORY = "/root/app"
MAKE_REPOSITORY = f"""
    git init -q {REPOSITORY} && cd {REPOSITORY} && echo one >file && git add file &&
    git -c user.name=Tester -c user.email=tester@example.org commit -qm One
"""
# sd-bus takes only peers that have a pid in its own namespace, so a process on the host connects for us.
HUB_SOCKET = "/run/hub-proxy.sock"
PROXY_UNITS = {
    "socket": f"[Socket]\nListenStream={HUB_SOCKET}\nSocketMode=0600\n[Install]\nWantedBy=sockets.target\n",
    "service": "[Service]\nExecStart=/usr/lib/systemd/systemd-socket-proxyd /run/nfltr/hub.sock\n",
}
SCOPES = "nfltr-agent-*.scope"
# How systemd reports a daemon that crashed, hung or gave up. The soak itself sends only SIGKILL.
DEATH = r"nfltr-\w+\.service: (Main process exited, code=(?!killed, status=9/)|Watchdog timeout).*"


class Testbed:
    def __init__(self, network):
        network.boot(*DAEMONS)
        self.hosts = network.hosts
        self.hub, self.relay = self.hosts["hub"], self.hosts["relay"]
        self.nodes = [self.hosts[name] for name in NODES]
        for host in self.hosts.values():
            host.install()

        self.hub.write("/etc/nfltr/hub.conf.d/soak.conf", f"LostAfterSec={LOST_AFTER}\n")
        for kind, unit in PROXY_UNITS.items():
            self.hub.write(f"/etc/systemd/system/hub-proxy.{kind}", unit)
        self.hub.run("systemctl enable --now hub-proxy.socket")
        self.hub.run(MAKE_REPOSITORY)
        self.hub.run(
            "nfltrctl hub join -", stdin=self.relay.run("nfltrctl relay init --address relay").stdout
        )
        for node in self.nodes:
            node.write(LAUNCHES, "", 0o666)
            node.write("/etc/nfltr/node.conf.d/soak.conf", f"ReadWritePaths={LAUNCHES}\n")
            token = self.hub.run(["nfltrctl", "invite", node.name]).stdout
            node.run(["nfltrctl", "node", "join", "-", *SHELL_NODE], stdin=token)

    def launches(self):
        return [
            (token, node.name) for node in self.nodes for token in node.path(LAUNCHES).read_text().split()
        ]

    def usage(self):
        usage = {}
        for name, daemons in DAEMONS.items():
            for daemon in daemons:
                (pids,) = self.hosts[name].units(f"nfltr-{daemon}.service").values()
                process = Path("/proc", pids[0])
                usage[f"{name} {daemon}"] = Usage(
                    pids[0],
                    descriptors=len(list((process / "fd").iterdir())),
                    mounts=len((process / "mountinfo").read_text().splitlines()),
                    memory=int(re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1]) << 10,
                )
        return usage

    def leftovers(self, retained_agents):
        """What an idle node should not have."""
        found = []
        for node in self.nodes:
            state = node.path("/var/lib/nfltr")
            workspaces = {path.name for path in state.glob("launcher/agents/*")}
            scopes = Account(node).systemctl("list-units", "--all", "--plain", "--no-legend", SCOPES)
            things = {
                "scope": {*node.units(SCOPES), *(line.split()[0] for line in scopes.splitlines())},
                "process": node.run("pgrep --list-full --uid nfltr-agent", check=False).stdout.splitlines(),
                "helper": [pid for pids in node.units("nfltr-*.service").values() for pid in pids[1:]],
                "mount": re.findall(r"\S*/var/lib/nfltr\S*", node.run("cat /proc/1/mounts").stdout),
                "spool": [path.name for path in state.glob("node/spool/*")],
                "scratch file": [path.name for path in state.glob("node/scratch/*")],
                "workspace": workspaces - retained_agents,
            }
            found += [f"{kind} {thing} on {node.name}" for kind in things for thing in things[kind]]
        return found

    def deaths(self):
        return [
            f"{name}: {match[0]}"
            for name, host in self.hosts.items()
            for match in re.finditer(DEATH, host.journal("--output=cat", "_PID=1", "--priority=notice"))
        ]
