"""Throw-away Debian hosts, each with systemd as PID 1, on a network that leads nowhere else.

    with Network() as network:
        relay, node = network.boot("relay", "node")
        node.install()
        node.add_user("alice")
        print(node.run("nfltrctl status", user="alice").stdout)

All of it needs root. `python3 -m support.hosts image [SUITE]` builds the root file system that hosts share.
Only that step reaches the package mirror, so it has to run before the tests isolate themselves.
"""

import contextlib
import functools
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from support.fleet import wait_until
from support.source import SOURCE

CACHE = Path("/var/cache/nfltr-tests")
PACKAGES = """
    dbus dbus-user-session gcc git iproute2 libc6-dev libpam-systemd nodejs openssh-client openssh-server
    polkitd procps python3 sudo systemd systemd-sysv tzdata
""".split()
# Hosts of a release other than this machine's only try the packages, and do so on the other message bus.
OTHER_SUITE = "trixie"
OTHER_PACKAGES = """
    apparmor dbus-broker dbus-user-session git libpam-systemd passwd polkitd procps systemd systemd-sysv
    tzdata
""".split()
# They would wake an idle host, wait for a terminal that it lacks, or load profiles into this kernel.
MASKED_UNITS = [
    "apparmor.service",
    "apt-daily.timer",
    "apt-daily-upgrade.timer",
    "console-getty.service",
    "dpkg-db-backup.timer",
]
ENVIRONMENT = {"HOME": "/root", "LANG": "C.UTF-8", "PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}

# Runs in a private mount namespace, so its mounts go with the host. Mounting cgroup2 over /sys/fs/cgroup
# hides a machine's legacy hierarchies from nspawn, and the empty /run hides its service manager.
START_SCRIPT = """
    set -e
    echo $$ >"$1/cgroup.procs"
    mount -t overlay -o "lowerdir=$2,upperdir=disk,workdir=scratch" overlay root
    mount -t tmpfs tmpfs /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -t tmpfs tmpfs /run
    shift 2
    exec systemd-nspawn --directory=root "$@"
"""

# nspawn fakes a new boot id with a mount, which a hardened service loses when it gets its own /proc.
# Debian 13's systemd carries that mount over by itself, and cannot mount on top of it.
BOOT_ID_DROP_IN = "[Service]\nBindReadOnlyPaths=/etc/boot-id:/proc/sys/kernel/random/boot_id\n"


class CommandError(subprocess.CalledProcessError):
    """Shows the output too, which is what explains a failed test."""

    def __str__(self):
        return f"{super().__str__()}\nstdout: {self.stdout}\nstderr: {self.stderr}"


def _output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _own_suite():
    return platform.freedesktop_os_release()["VERSION_CODENAME"]


def _image_packages(suite):
    """With the libraries that the packages need, whose names change from release to release."""
    if suite:
        depends = "".join(_output("dpkg-deb", "--field", deb, "Depends") for deb in built_packages(suite))
        return sorted({*OTHER_PACKAGES, *re.findall(r"\blib[\w.+-]+", depends)})

    build = _output(SOURCE / "tools/dependencies", "--list", "build").split()
    depends = _output("dpkg-query", "-W", "-f", "${Depends}, ", *(p for p in build if p.endswith("-dev")))
    libraries = {name for name in re.findall(r"(lib[\w.+-]+) \(= ", depends) if "-dev" not in name}
    return sorted({*PACKAGES, *libraries})


def _bootstrap(suite, *options):
    """A suite of None is this machine's release, whose libraries `packaging/build deb` links against."""
    arguments = [CACHE, suite or _own_suite(), *_image_packages(suite)]
    return Path(_output(SOURCE / "packaging/bootstrap", *options, *arguments).strip())


@functools.cache
def _image_path(suite=None):
    return _bootstrap(suite, "--path")


def build_image(suite=None):
    """Builds the image unless it is up to date. Another suite's needs its packages built first."""
    _bootstrap(suite)


def unavailable(suite=None):
    """Says why no host can boot here, or returns None."""
    if os.geteuid() != 0:
        return "test hosts need root"
    for program in ("dpkg-query", "ip", "systemd-nspawn"):
        if not shutil.which(program):
            return f"test hosts need {program}"
    if not _cgroup_root():
        return "test hosts need a cgroup2 mount"
    if not _image_path(suite).exists():
        return "the test hosts' image is missing; `tools/test system` builds it"
    return None


def built_packages(suite=None, names=None):
    """What `packaging/build deb` made last: all packages, or those with these names."""
    packages = sorted((SOURCE / "build/packages" / (suite or "")).glob("*.deb"))
    if not packages:
        raise FileNotFoundError("The packages are not in build/packages. `tools/test system` builds them.")
    return [package for package in packages if not names or package.name.split("_")[0] in names]


def _cgroup_root():
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    return next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)


def _destroy_cgroup(cgroup):
    if not cgroup.exists():
        return
    (cgroup / "cgroup.kill").write_text("1")
    wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), what=f"{cgroup} to empty")
    for directory, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(directory)


def _clean_up_at_eof(directory):
    """Runs in a process of its own, so that even a test run that is killed leaves nothing behind."""
    sys.stdin.read()
    for cgroup in _cgroup_root().glob(f"{directory.name}-*"):
        _destroy_cgroup(cgroup)
    shutil.rmtree(directory)


class _NetworkNamespace:
    """Has no name to clean up: it lasts while a process that reads our pipe does."""

    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.pid = self._holder.pid
        self.path = f"/proc/{self.pid}/ns/net"

        # Until cat echoes, the path may still lead to our own namespace.
        self._holder.stdin.write(b"\n")
        if not self._holder.stdout.read(1):
            raise RuntimeError("Cannot create a network namespace")

    def _run(self, program, commands):
        script = "\n".join(commands) + "\n"
        subprocess.run(["nsenter", f"--net={self.path}", *program], input=script, text=True, check=True)

    def ip(self, *commands):
        self._run(["ip", "-batch", "-"], commands)

    def nft(self, *commands):
        self._run(["nft", "--file", "-"], commands)

    def close(self):
        self._holder.communicate()


class Network:
    """A bridge and the hosts on it. Closing it destroys them all."""

    def __init__(self, suite=None):
        if reason := unavailable(suite):
            raise RuntimeError(reason)

        self.hosts = {}
        self._suite = suite
        self._directory = Path(tempfile.mkdtemp(prefix="nfltr-hosts-", dir="/var/tmp"))
        self._cleaner = subprocess.Popen(
            [sys.executable, "-m", "support.hosts", "clean-up-at-eof", self._directory],
            cwd=SOURCE / "tests",
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self._switch = _NetworkNamespace()
        self._switch.ip("link add switch up type bridge")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def boot(self, *names, share=None):
        """Boots new hosts side by side and returns them as a list.

        `share` maps a path on the hosts to a file or directory here, which they see read-only and uncopied.
        """
        hosts = [self._add(name, share or {}) for name in names]
        entries = [f"{host.address} {host.name}\n" for host in self.hosts.values()]
        # Rewritten in place, because running hosts have this very file mounted.
        (self._directory / "etc.hosts").write_text("127.0.0.1 localhost\n::1 localhost\n" + "".join(entries))
        (self._directory / "etc.hosts").chmod(0o644)

        for host in hosts:
            host._power_on()
        for host in hosts:
            host._await_boot()
        return hosts

    def _add(self, name, share):
        if name in self.hosts:
            raise ValueError(f"There is already a host named {name}")

        number = len(self.hosts) + 1
        share = {"/etc/hosts": self._directory / "etc.hosts", **share}
        host = self.hosts[name] = Host(name, f"10.44.0.{number}", self._directory / name, self._suite, share)
        self._switch.ip(
            f"link add port{number} up master switch type veth peer name eth0 netns {host._namespace.pid}"
        )
        host._namespace.ip("link set lo up", "link set eth0 up", f"address add {host.address}/24 dev eth0")
        return host

    def close(self):
        self._cleaner.communicate()
        for host in self.hosts.values():
            host._release()
        self._switch.close()
        if self._cleaner.returncode != 0:
            raise RuntimeError(f"Could not clean up {self._directory}")


class Host:
    """One machine. A command is a shell script if it is a string, and otherwise a list of arguments."""

    def __init__(self, name, address, directory, suite, share):
        self.name = name
        self.address = address
        self.suite = suite
        self._directory = directory
        self._image = _image_path(suite)
        self._share = share
        self.cgroup_name = f"{directory.parent.name}-{name}"
        self._cgroup = _cgroup_root() / self.cgroup_name
        self._namespace = _NetworkNamespace()
        self._nspawn = None
        self._init_pid = None
        self._prepare_disk()

    def __repr__(self):
        return f"<Host {self.name}>"

    @property
    def is_running(self):
        return self._init_pid is not None

    def pids(self):
        """Its processes, as this machine numbers them."""
        pids = []
        for directory, _, _ in os.walk(self._cgroup):
            with contextlib.suppress(OSError):
                pids += Path(directory, "cgroup.procs").read_text().split()
        return pids

    def units(self, pattern):
        """Maps each system unit that matches the pattern, and has a cgroup, to its share of pids()."""
        units = {}
        for directory, _, _ in os.walk(self._cgroup):
            if Path(directory).match(pattern):
                with contextlib.suppress(OSError):
                    units[Path(directory).name] = Path(directory, "cgroup.procs").read_text().split()
        return units

    def path(self, path):
        """Where this machine sees a file of the host, until the host goes down."""
        return Path(f"/proc/{self._init_pid}/root{path}")

    def in_network(self, *command):
        """Makes a command of this machine, which hosts may lack, run in the host's network."""
        return ["nsenter", f"--net={self._namespace.path}", *command]

    @contextlib.contextmanager
    def deaf_to(self, other):
        """Drops the packets that arrive from another host during the block, through reboots too."""
        table = f"ip deaf_{uuid.uuid4().hex}"
        self._namespace.nft(
            f"add table {table}",
            f"add chain {table} input {{ type filter hook input priority 0; }}",
            f"add rule {table} input ip saddr {other.address} drop",
        )
        try:
            yield
        finally:
            self._namespace.nft(f"delete table {table}")

    def _prepare_disk(self):
        files = {
            "hostname": f"{self.name}\n",
            "machine-id": f"{uuid.uuid4().hex}\n",
            "resolv.conf": "",
            # A user namespace may mount a procfs only while another is wholly visible, and nspawn covers
            # parts of /proc.
            "fstab": "proc /run/uncovered/proc proc nosuid,nodev,noexec 0 0\n",
        }
        if (self.suite or _own_suite()) != "trixie":
            files["systemd/system/nfltr-node.service.d/test-host.conf"] = BOOT_ID_DROP_IN
        disk = self._directory / "disk"
        for directory in ("scratch", "root", "disk/etc/systemd/system/nfltr-node.service.d"):
            (self._directory / directory).mkdir(parents=True)
        for name, content in files.items():
            (disk / "etc" / name).write_text(content)
        for unit in MASKED_UNITS:
            (disk / "etc/systemd/system" / unit).symlink_to("/dev/null")
        _output("chmod", "-R", "u=rwX,go=rX", disk)

    def _power_on(self):
        options = [
            "--boot",
            "--console=passive",
            "--keep-unit",
            "--link-journal=no",
            "--register=no",
            "--resolv-conf=off",
            "--timezone=off",
            f"--machine={self.name}",
            f"--network-namespace-path={self._namespace.path}",
            *(f"--bind-ro={Path(source).resolve()}:{target}" for target, source in self._share.items()),
        ]
        # With nspawn's own filter in place, a test could not tell whether ours was loaded.
        environment = {**ENVIRONMENT, "SYSTEMD_SECCOMP": "0", "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"}

        boot_id = self._directory / "disk/etc/boot-id"
        boot_id.write_text(f"{uuid.uuid4()}\n")
        boot_id.chmod(0o644)

        self._cgroup.mkdir()
        with open(self._directory / "nspawn.log", "w") as log:
            self._nspawn = subprocess.Popen(
                ["unshare", "--mount", "sh", "-c", START_SCRIPT, "sh", self._cgroup, self._image, *options],
                cwd=self._directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _find_init(self):
        if self._nspawn.poll() is not None:
            raise RuntimeError(f"{self.name} did not boot: {(self._directory / 'nspawn.log').read_text()}")
        with contextlib.suppress(FileNotFoundError):
            for pid in (self._cgroup / "payload/init.scope/cgroup.procs").read_text().split():
                if Path(f"/proc/{pid}/root/run/systemd/private").exists():
                    return pid
        return None

    def _await_boot(self):
        self._init_pid = wait_until(self._find_init, 60, f"systemd on {self.name}")
        self.wait_until("systemctl is-system-running --wait | grep -qxE 'running|degraded'", timeout=60)

    def _release(self):
        if self._nspawn:
            self._nspawn.wait()
        self._namespace.close()

    def boot(self):
        """Starts the host again after shut_down() or crash()."""
        self._power_on()
        self._await_boot()

    def shut_down(self, timeout=120):
        """Stops every unit in order, as `systemctl poweroff` does."""
        self._nspawn.terminate()
        wait_until(self._is_shut_down, timeout, f"the shutdown of {self.name}")
        self.crash()

    def _is_shut_down(self):
        # A shutdown stops every process for a moment. nsenter then stops too, out of the host's reach,
        # and its unreaped child keeps the host from ending.
        with contextlib.suppress(OSError):
            for pid in (self._cgroup / "payload/init.scope/cgroup.procs").read_text().split():
                if Path(f"/proc/{pid}/comm").read_text() == "nsenter\n":
                    os.kill(int(pid), signal.SIGCONT)
        return self._nspawn.poll() is not None

    def reboot(self):
        self.shut_down()
        self.boot()

    def crash(self):
        """Kills every process at once. Unlike a power cut, this keeps writes that were not synced."""
        self._init_pid = None
        _destroy_cgroup(self._cgroup)
        self._nspawn.wait()

    def popen(self, command, user=None, env=None, **options):
        """Starts a command as root, or in a new login session of `user`.

        The process returned is a wrapper that leads a process group: signal the command with os.killpg().
        """
        if not self.is_running:
            raise RuntimeError(f"{self.name} is not running")

        words = ["bash", "-c", command] if isinstance(command, str) else [str(word) for word in command]
        words = ["env", *(f"{key}={value}" for key, value in (env or {}).items()), *words]
        if user:
            words = ["runuser", "--login", f"--session-command=exec {shlex.join(words)}", user]

        # systemd and logind identify a caller by its cgroup, so it has to be one of the host's.
        join = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self._cgroup / "payload/init.scope"]
        enter = ["nsenter", "--all", f"--target={self._init_pid}"]
        options = {"stdin": subprocess.DEVNULL, "text": True, **options}
        return subprocess.Popen([*join, *enter, *words], env=ENVIRONMENT, start_new_session=True, **options)

    @contextlib.contextmanager
    def started(self, command, user=None, env=None, **options):
        """Like popen(), and ends the command after the block."""
        with self.popen(command, user, env, **options) as process:
            try:
                yield process
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)

    def run(self, command, user=None, env=None, stdin="", timeout=60, check=True):
        """Returns a CompletedProcess, whose output is bytes if `stdin` is."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        description = f"{user or 'root'}@{self.name}: {command}"

        with self.popen(command, user, env, text=isinstance(stdin, str), **pipes) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise

        if check and process.returncode != 0:
            raise CommandError(process.returncode, description, stdout, stderr)
        return subprocess.CompletedProcess(description, process.returncode, stdout, stderr)

    def succeeds(self, command, **options):
        return self.run(command, check=False, **options).returncode == 0

    def wait_until(self, command, user=None, timeout=30):
        """Repeats a command until it succeeds."""
        wait_until(lambda: self.succeeds(command, user=user, timeout=timeout), timeout, f"{self}: {command}")

    def write(self, path, content, mode=0o644, owner="root"):
        """Creates a file from text or bytes. Missing directories above it will belong to root."""
        ownership = [f"--owner={owner}", f"--group={owner}"]
        self.run(["install", "-D", f"--mode={mode:o}", *ownership, "/dev/stdin", path], stdin=content)

    def put(self, source, target):
        """Copies a file or a directory from this machine to the path `target`, which root will own."""
        source = Path(source)
        if not source.is_dir():
            self.write(target, source.read_bytes(), source.stat().st_mode & 0o777)
            return

        archive = subprocess.run(["tar", "-cC", source, "."], check=True, stdout=subprocess.PIPE).stdout
        self.run(["mkdir", "-p", target])
        self.run(["tar", "--no-same-owner", "-xC", target], stdin=archive)

    def add_user(self, name, sudo=False):
        self.run(["useradd", "--create-home", "--shell=/bin/bash", name])
        if sudo:
            self.write(f"/etc/sudoers.d/{name}", f"{name} ALL=(ALL:ALL) NOPASSWD: ALL\n", 0o440)

    def install(self, *names):
        """Installs or upgrades the built packages, by default all."""
        packages = built_packages(self.suite, names)
        for package in packages:
            shutil.copy(package, self.path("/var/cache"))
        paths = [f"/var/cache/{package.name}" for package in packages]
        return self.run(["dpkg", "--force-unsafe-io", "--install", *paths], timeout=180)

    def journal(self, *matches):
        """What journalctl prints for these arguments, once everything logged so far has been stored."""
        self.run("journalctl --sync")
        return self.run(["journalctl", "--no-pager", *matches]).stdout


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["image", *suite] if len(suite) <= 1:
            build_image(*suite)
        case ["clean-up-at-eof", path]:
            _clean_up_at_eof(Path(path))
        case _:
            sys.exit("Usage: python3 -m support.hosts image [SUITE]")
