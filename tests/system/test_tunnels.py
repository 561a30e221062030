"""Real programs use tunnels between a laptop and a build machine, which can reach only the relay."""

import contextlib
import subprocess

from support.browser import HOST, Browser
from support.fleet import wait_until
from support.installed import SHELL_NODE, Account

DEV_SERVER = """
echo '<h1>Built on build1</h1><script src="app.js"></script>' >index.html
echo 'fetch("name").then((r) => r.text()).then((t) => document.body.append("Served by " + t))' >app.js
id -un >name
head -c 20M /dev/urandom >large
echo started >&2
exec python3 -m http.server --bind 127.0.0.1 3000
"""
SSH_CONFIG = "ProxyCommand nfltrctl dial %h/ssh\nStrictHostKeyChecking accept-new\nBatchMode yes\n"
GIT = "git -c user.name=Someone -c user.email=someone@example.org -c init.defaultBranch=main"


def curl(host, url, *options):
    """Returns the body, or None."""
    command = host.in_network("curl", "-qfsS", "--noproxy", "*", "--max-time", "20", *options, url)
    result = subprocess.run(command, stdout=subprocess.PIPE)
    return result.stdout if result.returncode == 0 else None


def is_served(laptop):
    return curl(laptop, "http://localhost:8080/name") == b"nfltr-agent\n"


def assert_ssh_and_git_work(alice, root):
    node = root.host
    alice.run("ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id_ed25519 && cat >~/.ssh/config", stdin=SSH_CONFIG)
    key = alice.host.path("/home/alice/.ssh/id_ed25519.pub").read_text()
    node.add_user("alice")
    node.run(
        f"mkdir -m700 .ssh && cat >.ssh/authorized_keys && {GIT} init -q --bare work", "alice", stdin=key
    )
    root.run("ssh-keygen -A && systemctl start ssh && nfltrctl expose --persist --name ssh 22")

    assert alice.run("ssh build1 'uname -n; cat; exit 7'", stdin="piped", status=7).stdout == "build1\npiped"
    alice.run(
        f"{GIT} clone -q build1:work first && cd first && head -c 5M /dev/urandom >file && git add file && "
        f"{GIT} commit -qm First && git push -q origin HEAD && "
        "git clone -q build1:work ../second && cmp file ../second/file"
    )


def assert_redis_works_on_a_unix_socket(alice, root):
    root.run("mkdir /run/redis && nfltrctl expose --persist --name redis unix:/run/redis/socket")
    alice.run("nfltrctl forward --persist build1/redis --listen 6379")
    path = root.host.path("/run/redis/socket")
    command = ["redis-server", "--port", "0", "--save", "", "--unixsocket", path, "--unixsocketperm", "600"]

    def redis_cli(*words, **options):
        return subprocess.run(alice.host.in_network("redis-cli", *words), capture_output=True, **options)

    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(path.exists)
            assert redis_cli("ping").returncode != 0
            assert "Permission denied" in root.run("nfltrctl tunnels").stdout

            root.run("chown nfltr-node /run/redis/socket")
            assert redis_cli("-x", "set", "key", input=b"x" * 10**6).stdout == b"OK\n"
            assert redis_cli("get", "key").stdout == b"x" * 10**6 + b"\n"
        finally:
            server.kill()


def assert_a_browser_shows_the_page(browser):
    tab = browser.new_device()
    tab.open("http://localhost:8080/")
    tab.await_text("Built on build1")
    tab.await_text("Served by nfltr-agent")


def share(relay, root, browser):
    """Returns a function that fetches a file as a visitor does."""
    for file in browser.certificate, browser.key:
        relay.write(f"/etc/nfltr/shares/{file.name}", file.read_text(), 0o600, "nfltr-relay")
    relay.write(
        "/etc/nfltr/relay.conf.d/shares.conf",
        f"ShareDomain={HOST}\n"
        "ShareCertificate=/etc/nfltr/shares/tls.crt\nSharePrivateKey=/etc/nfltr/shares/tls.key\n",
    )
    relay.run("systemctl reload nfltr-relay")
    url = root.json("share", "--persist", "3000")["url"]
    options = "--cacert", browser.certificate, "--connect-to", f"::{relay.address}:"
    return lambda host, name: curl(host, url + name, *options)


def await_path(alice, words):
    wait_until(lambda: f"to build1, {words}" in alice.run("nfltrctl status").stdout, 60, words)
    assert is_served(alice.host)


def test_real_programs_reach_a_machine_that_only_the_relay_can(network):
    relay, laptop, node = hosts = network.boot("relay", "laptop", "build1")
    for host in hosts:
        host.install()
    laptop.add_user("alice")
    alice, root = Account(laptop, "alice"), Account(node)

    with contextlib.ExitStack() as stack:
        firewall = stack.enter_context(contextlib.ExitStack())
        firewall.enter_context(node.deaf_to(laptop))
        alice.run(
            "nfltrctl hub join --name laptop -",
            stdin=relay.run("nfltrctl relay init --address relay").stdout,
        )
        laptop.run("loginctl enable-linger alice")
        alice.run(f"cd {alice.config} && echo DeadPeer=fast >>hub.conf && systemctl --user reload nfltr-hub")
        root.run(
            ["nfltrctl", "node", "join", "-", *SHELL_NODE], stdin=alice.run("nfltrctl invite build1").stdout
        )

        assert_ssh_and_git_work(alice, root)
        assert_redis_works_on_a_unix_socket(alice, root)

        large = node.path(f"{root.workspace(alice.start(DEV_SERVER))}/large").read_bytes()
        root.run("nfltrctl expose --persist --name web 3000")
        alice.run("nfltrctl forward --persist build1/web --listen 8080")
        wait_until(lambda: is_served(laptop), what="the agent's server")
        assert curl(laptop, "http://localhost:8080/large") == large

        browser = stack.enter_context(contextlib.closing(Browser(laptop.in_network())))
        assert_a_browser_shows_the_page(browser)
        visit = share(relay, root, browser)
        assert visit(laptop, "large") == large

        for account, unit in (Account(relay), "nfltr-relay"), (root, "nfltr-node"), (alice, "nfltr-hub"):
            account.systemctl("restart", unit)
            wait_until(lambda: is_served(laptop) and visit(laptop, "name"), what=f"the return of {unit}")

        node.write("/etc/nfltr/node.conf.d/direct.conf", "DirectListen=7444\n")
        root.systemctl("reload", "nfltr-node")
        assert not laptop.succeeds("timeout 0.5 bash -c ': </dev/tcp/build1/7444'")
        await_path(alice, "through the relay")
        firewall.close()
        await_path(alice, "direct")
        assert "from laptop, direct" in root.run("nfltrctl status").stdout
        with node.deaf_to(laptop):
            await_path(alice, "through the relay")
        await_path(alice, "direct")

    for host in hosts:
        assert Account(host).systemctl("list-units", "--failed", "--no-legend", "nfltr*") == ""
