"""Installs and runs Temporal and Nomad. Their ports are fixed, so they need a network of their own."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from bench.local import BUILD
from bench.tunnel import is_listening
from support.fleet import TIMEOUT, wait_until

PREFIX = BUILD / "peers"
PACKAGES = ["temporalio-cli=1.7.0", "nomad=1.11.3", "nodejs=22.22.3"]
NOBODY = 65534


def install():
    """Fetches only what is missing."""
    environment = {**os.environ, "PATH": f"{PREFIX}/bin:{os.environ['PATH']}"}

    def run(*command, **options):
        subprocess.run(command, env=environment, stdout=sys.stderr, check=True, **options)

    if not all(any(PREFIX.glob(f"conda-meta/{each.replace('=', '-')}-*")) for each in PACKAGES):
        shutil.rmtree(PREFIX, ignore_errors=True)
        run(
            "micromamba",
            "create",
            "-qy",
            "-p",
            PREFIX,
            "--override-channels",
            "-c",
            "conda-forge",
            *PACKAGES,
        )
    shutil.copytree(Path(__file__).with_name("temporal"), Temporal.SCRIPTS, dirs_exist_ok=True)
    run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", cwd=Temporal.SCRIPTS)
    run("node", "bundle.mjs", cwd=Temporal.SCRIPTS)


class Peer:
    """Its processes end with the stack. `servers` are those whose memory counts."""

    def __init__(self, stack, directory):
        self.stack, self.directory = stack, directory
        directory.mkdir()

    def start(self, *command, port=None, **options):
        """It gets none of the caller's settings, which could name a real cluster."""
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(self.directory)}
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr, **options
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        wait_until(lambda: not port or process.poll() is not None or is_listening(port))
        if process.returncode is not None:
            raise RuntimeError(f"{command[0]} has ended with status {process.returncode}")
        return process


class Temporal(Peer):
    SCRIPTS, PORT, CLIENT_PORT = PREFIX / "temporal", 7233, 7234
    SETTINGS = {
        "frontend.enableServerVersionCheck": False,
        # At the default of 20, each step of a workflow waits up to 50 ms for its queue to be read.
        "history.transferProcessorMaxPollRPS": 10000,
        # With one worker, more partitions only forward tasks to each other.
        "matching.numTaskqueueReadPartitions": 1,
        "matching.numTaskqueueWritePartitions": 1,
        "system.enableActivityEagerExecution": True,
    }

    def __init__(self, stack, directory):
        super().__init__(stack, directory)
        server = self.start(
            PREFIX / "bin/temporal",
            *"server start-dev --headless --ip=127.0.0.1 --log-level=error".split(),
            f"--db-filename={directory}/temporal.db",
            "--sqlite-pragma=journal_mode=WAL",
            "--sqlite-pragma=synchronous=FULL",
            *(f"--dynamic-config-value={key}={json.dumps(value)}" for key, value in self.SETTINGS.items()),
            port=self.PORT,
        )
        self.script("client.mjs", str(self.CLIENT_PORT), port=self.CLIENT_PORT)
        self.servers = {"server": server, "worker": self.script("worker.mjs")}

    def script(self, *arguments, **options):
        return self.start(PREFIX / "bin/node", *arguments, cwd=self.SCRIPTS, **options)


class TemporalClient:
    def __init__(self):
        self.socket = socket.create_connection(("127.0.0.1", Temporal.CLIENT_PORT), TIMEOUT)

    def run(self):
        self.socket.sendall(b"\n")
        if (result := self.socket.recv(4096)) != b'{"stdout":"","stderr":""}\n':
            raise RuntimeError(f"the workflow has failed: {result}")

    def close(self):
        self.socket.close()


class Nomad(Peer):
    """Not in -dev mode, which stores nothing."""

    PORT = 4646
    AGENT = """
        bind_addr = "127.0.0.1"
        advertise { http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }
        log_level = "ERROR"
        disable_update_check = true
        ui { enabled = false }
        consul { auto_advertise = false, server_auto_join = false, client_auto_join = false }
        server { enabled = true, bootstrap_expect = 1 }
        client {
          enabled = true
          network_interface = "lo"
          # Some virtual machines do not tell their clock rate.
          cpu_total_compute = 4000
          # Or a new job would wait for an old one to be removed.
          gc_max_allocs = 1000
          options {
            "driver.allowlist" = "raw_exec"
            "fingerprint.denylist" = "env_aws,env_azure,env_digitalocean,env_gce,consul,vault"
          }
        }
        plugin "raw_exec" { config { enabled = true } }
    """
    TASK = {
        "Name": "true",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/true"},
        "Resources": {"CPU": 10, "MemoryMB": 32},
        "LogConfig": {"Disabled": True},
    }
    JOB = {
        "ID": "true",
        "Type": "batch",
        "ParameterizedJob": {},
        "TaskGroups": [{"Name": "true", "Tasks": [TASK], "RestartPolicy": {"Attempts": 0, "Mode": "fail"}}],
    }

    def __init__(self, stack, directory):
        super().__init__(stack, directory)
        (directory / "agent.hcl").write_text(self.AGENT)
        # As root it would rearrange this machine's cgroups. Another user may be unable to reach build/.
        program, user = shutil.copy(PREFIX / "bin/nomad", directory), {}
        if os.geteuid() == 0:
            os.chown(directory, NOBODY, NOBODY)
            user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        options = "-config=agent.hcl", f"-data-dir={directory}/data"
        self.servers = {
            "agent": self.start(program, "agent", *options, port=self.PORT, cwd=directory, **user)
        }
        with contextlib.closing(NomadClient()) as client:
            wait_until(lambda: client.call("/v1/status/leader?stale")[0])
            wait_until(lambda: [node["Status"] for node in client.call("/v1/nodes")[0]] == ["ready"])
            client.call("/v1/jobs", {"Job": self.JOB})


class NomadClient:
    def __init__(self):
        self.connection = http.client.HTTPConnection("127.0.0.1", Nomad.PORT, TIMEOUT)

    def call(self, path, body=None):
        """Returns the answer, and the index that makes the next query wait for a change."""
        self.connection.request(*(("GET", path) if body is None else ("POST", path, json.dumps(body))))
        response = self.connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{path}: {response.read().decode()}")
        return json.load(response), response.getheader("X-Nomad-Index")

    def run(self):
        job, index = quote(self.call("/v1/job/true/dispatch", {})[0]["DispatchedJobID"], safe=""), 0
        while True:
            allocations, index = self.call(f"/v1/job/{job}/allocations?index={index}")
            states = {each["ClientStatus"] for each in allocations}
            if states == {"complete"}:
                return
            if states - {"pending", "running"}:
                raise RuntimeError(allocations)

    def close(self):
        self.connection.close()
