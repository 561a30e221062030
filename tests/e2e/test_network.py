"""Proxies, private CAs and IPv6."""

import socket
import subprocess
from pathlib import Path

import pytest

from support import claude
from support.fleet import wait_until
from support.messages_api import MessagesApi, say, script
from support.outside import ADDRESS, ADDRESS6, PASSWORD, USER, Outside
from support.repos import Repo


@pytest.fixture
def outside(bare_fleet):
    with Outside(bare_fleet.directory) as outside:
        outside.start_proxy(443, 8443, 9443)
        # Encoded as a special character would be.
        url = f"http://{USER}:{PASSWORD.replace('-', '%2d')}@{outside.proxy}"
        outside.shell = {"HTTPS_PROXY": url, "SSL_CERT_FILE": str(outside.ca)}
        yield outside


def start_relay(fleet, listener, address, **settings):
    """Returns the owner's token."""
    fleet.relay = fleet.machine("relay")
    fleet.relay.configure("relay", Address=address, **settings)
    fleet.relay.start("relay", listener)
    return fleet.relay.ctl("relay", "init").stdout


def form_fleet(fleet, token, shell=None, **node_settings):
    hub, node = fleet.start_hub("owner"), fleet.start_node("node", **node_settings)
    hub.ctl("hub", "join", token, env=shell)
    node.ctl("node", "join", hub.ctl("invite", "node").stdout, env=shell)
    hub.await_node("node")
    return hub, node


def test_proxy_and_ca_of_the_joining_shell_reach_relay_git_and_agents(bare_fleet, outside):
    token = start_relay(
        bare_fleet, outside.listen(443), f"{ADDRESS}:443", Certificate=outside.chain, PrivateKey=outside.key
    )
    repo = Repo.create(bare_fleet.directory / "site" / "repo")
    repo.commit(file="from afar\n")
    repo.git("update-server-info")
    api = MessagesApi()
    api_url = outside.move(api, 9443)
    # A key in the file must stay behind.
    outside.ca.write_text(outside.ca.read_text() + outside.key.read_text())

    with api, outside.serving(repo.path.parent, 8443) as site:
        url = f"{site}/repo/.git"
        hub, node = form_fleet(
            bare_fleet,
            token,
            outside.shell,
            Harness=["shell", "claude-code"],
            ClaudePath=claude.executable(),
            AgentEnvironment=[f"ANTHROPIC_BASE_URL={api_url}", f"ANTHROPIC_API_KEY={claude.API_KEY}"],
            AllowRepo="*",
        )
        job = f"cat file; curl -sS {site}/repo/file; git ls-remote {url} | grep -c refs/heads/main"
        assert hub.run(job, "--repo", url)["text"].split("\n")[:3] == ["from afar", "from afar", "1"]
        assert hub.run(f"curl -s --noproxy '*' {site}; echo $?")["text"].strip() == "7"
        assert hub.run(script(say("Through.")), "--flavor", "claude-code")["text"] == "Through."

    bundle = hub.run("grep -e -BEGIN $SSL_CERT_FILE | sort | uniq -c")["text"].split()
    system = Path("/etc/ssl/certs/ca-certificates.crt").read_text().count("-BEGIN")
    assert bundle == [str(system + 1), "-----BEGIN", "CERTIFICATE-----"]

    shown = [each.log() for machine in (hub, node) for each in machine.daemons.values()]
    assert "hush" not in "".join([*shown, hub.ctl("status").stdout, node.ctl("status").stdout])
    assert (node.directory / "config" / "network.conf").stat().st_mode & 0o077 == 0


def test_each_refusal_on_the_way_is_named_with_its_remedy(bare_fleet, outside):
    certificate = {"Certificate": outside.chain, "PrivateKey": outside.key}
    token = start_relay(bare_fleet, outside.listen(443, ADDRESS6), f"[{ADDRESS6}]:443", **certificate)
    hub, good = bare_fleet.start_hub("owner"), outside.shell["HTTPS_PROXY"]

    def refusal(**shell):
        (hub.directory / "config" / "network.conf").unlink(missing_ok=True)
        result = hub.ctl("hub", "join", token, env=shell, status=None)
        assert result.returncode != 0 and "hush" not in result.stderr
        return result.stderr

    assert "HTTP 407. It wants a valid user and password" in refusal(HTTPS_PROXY=outside.proxy)
    assert "That is the proxy" in refusal(https_proxy="me:hush@127.0.0.1:1", HTTPS_PROXY=good)
    assert "HTTPS_PROXY must be http://" in refusal(HTTPS_PROXY="socks5://me:hush@127.0.0.1:1")
    assert "For a private CA, set SSL_CERT_FILE" in refusal(HTTPS_PROXY=good)
    assert "holds no certificate" in refusal(SSL_CERT_FILE=str(outside.key))
    assert f"Cannot connect to {ADDRESS6}" in refusal(HTTPS_PROXY=good, NO_PROXY="a.test, 2001:db8::/32")
    hub.ctl("hub", "join", token, env={**outside.shell, "no_proxy": f"2001:db9::/32,[{ADDRESS6}]:80"})


def test_port_that_the_proxy_forbids_is_named(bare_fleet, outside):
    token = start_relay(bare_fleet, outside.listen(7443), ADDRESS)
    refused = bare_fleet.start_hub("owner").ctl("hub", "join", token, env=outside.shell, status=5)
    assert "HTTP 403" in refused.stderr and "Many allow only port 443" in refused.stderr


def test_fleet_works_on_ipv6_and_loopback_is_never_proxied(bare_fleet):
    listener = socket.create_server(("::1", 0), family=socket.AF_INET6)
    address = f"[::1]:{listener.getsockname()[1]}"
    hub, node = form_fleet(
        bare_fleet, start_relay(bare_fleet, listener, address), {"https_proxy": "127.0.0.1:1"}
    )

    assert hub.run("echo $HTTPS_PROXY $no_proxy")["text"].split() == [
        "http://127.0.0.1:1",
        "localhost,127.0.0.1,127.0.0.0/8,::1",
    ]
    assert node.json("status")["node"]["relay"] == address


@pytest.mark.parametrize("live, dead", [("127.0.0.1", "::1"), ("::1", "127.0.0.1")])
def test_name_with_a_silent_family_connects_by_the_other(bare_fleet, live, dead):
    def listen(address, port, **options):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, **options)

    # A full backlog drops what comes next, as a dead route does.
    with listen(dead, 0, backlog=0) as silent, socket.create_connection(silent.getsockname()[:2]):
        port = silent.getsockname()[1]
        token = start_relay(bare_fleet, listen(live, port), f"both.test:{port}")
        hosts = bare_fleet.directory / "hosts"
        hosts.write_text(f"{dead} both.test\n{live} both.test\n")

        hub = bare_fleet.start_hub("owner")
        daemon = hub["hub"]
        wait_until(lambda: hub.ctl("status", status=None).returncode == 0)
        daemon.stop()
        mount = f'mount --bind {hosts} /etc/hosts && exec "$@"'
        daemon.command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh", *daemon.command]
        daemon.start()

        hub.ctl("hub", "join", token)
        # Nothing is left of the attempt that lost.
        assert subprocess.check_output(["ss", "-Htn", "state", "syn-sent", f"dport = {port}"]) == b""


def test_host_option_refuses_local_verbs_and_what_ssh_would_take_for_an_option(bare_fleet):
    machine = bare_fleet.machine("laptop")
    for host in "-v", "me@-v", "-l@localhost", "@localhost", "", "local host":
        assert "-H takes [USER@]HOST" in machine.ctl("-H", host, "list", status=2).stderr
    for verb in "up", "setup", "relay init", "hub join x", "node join x", "node exec x":
        assert "takes no -H" in machine.ctl("-H", "localhost", *verb.split(), status=2).stderr
