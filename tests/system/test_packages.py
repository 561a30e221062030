"""The Debian packages from installation to purge: here with dbus-daemon, on Debian 13 with dbus-broker."""

import os
import re
import shutil
import subprocess

import pytest

from support.hosts import OTHER_SUITE, built_packages
from support.installed import CLI_HUB_PATH, HUB, SHELL_NODE, Account
from support.source import SOURCE

DAEMONS = ["hub", "node", "relay"]
PACKAGES = ["nfltr", "nfltr-cli", *(f"nfltr-{daemon}" for daemon in DAEMONS)]
SOURCES = "deb [signed-by=/etc/apt/keyrings/nfltr.asc] file:/srv/apt stable main\n"
APT = "apt-get --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io"
LEFTOVERS = (
    "find /etc /usr /var/lib -path '*nfltr*' -not -path '*/nfltr-node.service.d' -not -name test-host.conf"
)


@pytest.fixture(params=[None, OTHER_SUITE], ids=["own", OTHER_SUITE])
def suite(request):
    return request.param


@pytest.fixture
def publish(tmp_path_factory):
    """Adds packages to a signed repository, and returns its directory."""
    directory, keys = tmp_path_factory.mktemp("apt"), tmp_path_factory.mktemp("gpg")
    environment = {**os.environ, "GNUPGHOME": str(keys)}

    def run(*command):
        subprocess.run(command, env=environment, check=True)

    def publish(packages, key="owner"):
        run(SOURCE / "packaging/apt-repository", directory, f"={key}", "stable", *packages)
        return directory

    for key in "owner", "stranger":
        run("gpg", "--batch", "--passphrase=", "--quick-generate-key", key, "ed25519", "sign", "never")
    directory.chmod(0o755)
    yield publish
    run("gpgconf", "--kill", "gpg-agent")


def subscriber(network, repository):
    (host,) = network.boot("host", share={"/srv/apt": repository})
    host.run("cp /srv/apt/nfltr.asc /etc/apt/keyrings")
    host.write("/etc/apt/sources.list", SOURCES)
    return host


def next_version(packages, directory):
    """The same packages, under a later version."""
    for package in packages:
        tree = directory / package.stem
        subprocess.run(["dpkg-deb", "--raw-extract", package, tree], check=True)
        control, version = tree / "DEBIAN/control", package.name.split("_")[1]
        control.write_text(control.read_text().replace(version, f"{version}.1"))
        subprocess.run(["dpkg-deb", "-Znone", "--build", tree, directory], check=True)
    return list(directory.glob("*.deb"))


def pids(account, daemons=DAEMONS):
    return account.systemctl(
        "show", "--value", "--property=MainPID", *(f"nfltr-{d}" for d in daemons)
    ).split()


def test_apt_installs_upgrades_under_running_agents_removes_and_purges(network, suite, publish, tmp_path):
    host = subscriber(network, publish(built_packages(suite)))
    host.run(f"{APT} update && {APT} install nfltr", timeout=180)
    assert host.run("pgrep nfltr", check=False).stdout == ""
    assert host.succeeds("test -f /usr/share/doc/nfltr/getting-started.md")
    assert host.succeeds(["pgrep", "-x", "dbus-broker" if suite else "dbus-daemon"])

    host.add_user("alice")
    root, alice = accounts = Account(host).set_up(), Account(host, "alice").set_up()
    agents, before = [each.start() for each in accounts], [pids(each) for each in accounts]

    publish(next_version(built_packages(suite), tmp_path))
    host.run(f"{APT} update && {APT} upgrade", timeout=180)
    for account, agent, old in zip(accounts, agents, before):
        assert set(pids(account)).isdisjoint([*old, "0"])
        account.release(agent)
        assert account.completion(agent)["text"] == "run\n"
        assert (
            agent in account.busctl("call", HUB, CLI_HUB_PATH, f"{HUB}.Hub", "ListAgents", "s", "{}").stdout
        )
    assert "xyz.nfltr.hub.operate" in alice.run("nfltrctl --system list", status=3).stderr

    root.start(), alice.start()
    host.run(f"{APT} remove {' '.join(PACKAGES)}", timeout=180)
    assert host.run("pgrep -l nfltr", check=False).stdout == ""

    host.run(f"{APT} install nfltr", timeout=180)
    assert agents[0] in root.set_up().run("nfltrctl --json list").stdout
    assert root.answer("echo back") == "back\n"

    for name in "network.conf", "certificate-authorities.pem":
        host.write(f"/etc/nfltr/{name}", "")
    root.run("nfltrctl backup /root/backup && nfltrctl restore --force /root/backup")
    host.run(f"{APT} purge {' '.join(PACKAGES)}", timeout=180)
    assert host.run("pgrep -l nfltr", check=False).stdout == ""
    assert host.run(f"{LEFTOVERS} -not -path '/etc/apt/*'").stdout == ""
    assert host.succeeds(f"test -d {alice.state}/hub")


def test_apt_refuses_a_repository_that_was_tampered_with(network, suite, publish, tmp_path):
    repository = publish(built_packages(suite))
    host = subscriber(network, repository)
    shutil.copytree(repository, tmp_path / "intact")

    def assert_refused(complaint):
        result = host.run(
            f"rm -rf /var/lib/apt/lists/* && {APT} update && {APT} install nfltr-cli", check=False
        )
        assert result.returncode == 100 and complaint in result.stderr
        assert not host.succeeds("test -e /usr/bin/nfltrctl")
        shutil.copytree(tmp_path / "intact", repository, dirs_exist_ok=True)

    for pattern, old, new, complaint in [
        ("nfltr-cli_*.deb", b"100644", b"100600", "Hash Sum mismatch"),
        ("Packages", b"coding", b"CODING", "Hash Sum mismatch"),
        ("InRelease", b"Origin: nfltr", b"Origin: other", "is not signed"),
    ]:
        (path,) = repository.rglob(pattern)
        path.write_bytes(path.read_bytes().replace(old, new))
        assert_refused(complaint)

    publish(built_packages(suite), key="stranger")
    assert_refused("is not signed")
    host.run(f"{APT} update && {APT} install nfltr-cli && nfltrctl --version", timeout=180)


@pytest.mark.parametrize("suite", [None])
@pytest.mark.parametrize("purged", DAEMONS)
def test_purging_one_daemon_spares_the_others_and_the_operators_files(host, root, purged):
    others = [daemon for daemon in DAEMONS if daemon != purged]
    host.write("/etc/nfltr/chain.pem", "mine\n")
    agent, before = root.start(), pids(root, others)

    def files(daemons):
        places = [f"/etc/nfltr/{daemon}.conf /var/lib/nfltr/{daemon}" for daemon in daemons]
        return set(host.run(f"find {' '.join(places)} -maxdepth 1", check=False).stdout.split())

    kept = files(others)
    host.run(f"dpkg --purge nfltr nfltr-{purged}")

    assert files([purged]) == set() and files(others) >= kept
    assert (
        host.run(f"{LEFTOVERS} -ipath '*{purged}*' -not -path '/usr/share/doc/*'", check=False).stdout == ""
    )
    assert host.run("cat /etc/nfltr/chain.pem").stdout == "mine\n"
    assert pids(root, others) == before
    assert host.succeeds(["pgrep", "-x", "nfltr-agent"]) == (purged != "node"), agent

    host.reboot()
    for daemon in others:
        host.wait_until(f"busctl status xyz.nfltr.{daemon.title()}1")


@pytest.mark.parametrize("suite", [None])
def test_each_daemon_works_from_its_package_alone_and_a_missing_one_is_named(network):
    hosts = dict(zip(DAEMONS, network.boot(*DAEMONS)))
    for daemon, host in hosts.items():
        host.install("nfltr-cli", f"nfltr-{daemon}")
    hub, node, relay = map(Account, hosts.values())

    for account, command, missing in [
        (hub, "setup", "nfltr-node nfltr-relay"),
        (hub, "relay init --address hub", "nfltr-relay"),
        (hub, "node join token", "nfltr-node"),
        (node, "up --dir /tmp/fleet", "nfltr-hub nfltr-relay"),
        (relay, "hub join token", "nfltr-hub"),
        (relay, "spawn true", "nfltr-hub"),
    ]:
        assert account.run(f"nfltrctl {command}", status=5).stderr.endswith(f"Install: {missing}\n")
        assert account.run("ls /etc/nfltr").stdout == ""

    hub.run("nfltrctl hub join -", stdin=relay.run("nfltrctl relay init --address relay").stdout)
    node.run(["nfltrctl", "node", "join", "-", *SHELL_NODE], stdin=hub.run("nfltrctl invite node").stdout)
    assert hub.answer("uname -n") == "node\n"
    assert re.findall(r"^nfltr[\w-]*", relay.run("getent passwd").stdout, re.M) == ["nfltr-relay"]


def test_systemd_finds_no_fault_in_the_units_and_little_exposure(host):
    for account, directory in (Account(host), "system"), (Account(host, "alice"), "user"):
        verify = f"systemd-analyze {account.manager} verify --man=no /usr/lib/systemd/{directory}/nfltr*"
        result = account.run(verify)
        assert result.stdout + result.stderr == ""

    for daemon in DAEMONS:
        report = host.run(f"systemd-analyze security nfltr-{daemon}.service").stdout
        assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 1.5, report


@pytest.mark.parametrize("suite", [OTHER_SUITE])
def test_the_apparmor_profile_that_the_launcher_names_compiles_and_attaches_to_it(host):
    launcher = "/usr/libexec/nfltr/nfltr-launcher"
    profile = host.run(["grep", "-aoP", r"AppArmor profile \K\S+", launcher]).stdout.strip()

    rules = host.run(
        ["apparmor_parser", "--skip-kernel-load", "--skip-cache", "--preprocess", profile]
    ).stdout
    assert f"profile nfltr-launcher {launcher} " in rules and "userns," in rules
    host.run(["apparmor_parser", "--skip-kernel-load", "--skip-cache", profile])


@pytest.mark.parametrize("suite", [None])
def test_a_file_that_no_package_takes_fails_the_build(suite, tmp_path):
    (tmp_path / "stray").touch()
    result = subprocess.run(
        [SOURCE / "packaging/files", "nfltr-hub", tmp_path], capture_output=True, text=True
    )
    assert result.returncode == 1 and "No package takes /stray" in result.stderr
