"""Coding work on an installed host: git under the hardened units, `node exec`, and a user's toolchains."""

import re

from support.installed import SHELL_NODE, Account

NODE_HOME = "/var/lib/nfltr/node-home"
CHECKOUT = """
    set -e
    git config --global user.name Tester
    git config --global user.email tester@example.org
    git init -q -b main ~/app && cd ~/app
    echo one >file && git add file && git commit -qm One
"""
# Bob serves the origin over SSH, to the node's key alone.
ORIGIN = f"""
    set -e
    runuser -u nfltr-node -- sh -ec 'mkdir {NODE_HOME}/.ssh; cd {NODE_HOME}/.ssh
        ssh-keygen -q -t ed25519 -N "" -f id_ed25519; ssh-keyscan host >known_hosts'
    install -d -o bob /home/bob/.ssh /srv/app.git
    install -o bob -m 600 {NODE_HOME}/.ssh/id_ed25519.pub /home/bob/.ssh/authorized_keys
    runuser -u bob -- git clone -q --bare /home/bob/app /srv/app.git
"""
# Stand-ins that find their parts as the real ones do, with a secret wherever the real ones keep theirs.
TOOLCHAINS = r"""
    set -e
    put() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
    put .cargo/bin/cargo 'exec $RUSTUP_HOME/toolchains/$(cat $RUSTUP_HOME/settings.toml)/bin/cargo'
    put .rustup/toolchains/stable/bin/cargo 'mkdir -p ${CARGO_HOME:-$HOME/.cargo}/registry && echo cargo'
    echo stable >.rustup/settings.toml
    for version in v9.0.0 v20.9.0 v20.11.1 v22.1.0; do
        put .nvm/versions/node/$version/bin/node "echo node $version"
        put .nvm/versions/node/$version/lib/node_modules/npm/cli 'echo npm'
        ln -s ../lib/node_modules/npm/cli .nvm/versions/node/$version/bin/npm
    done
    mkdir .nvm/alias && echo 20 >.nvm/alias/default
    put .pyenv/shims/python 'exec $PYENV_ROOT/libexec/pyenv'
    put .pyenv/libexec/pyenv 'exec $PYENV_ROOT/versions/$(cat $PYENV_ROOT/version)/bin/python'
    put .pyenv/versions/3.12.1/bin/python 'echo python'
    echo 3.12.1 >.pyenv/version
    put .local/share/pipx/venvs/tool/bin/tool 'echo tool'
    mkdir .local/bin && ln -s ~/.local/share/pipx/venvs/tool/bin/tool .local/bin/
    for secret in .cargo/credentials.toml .npmrc .nvm/versions/node/v20.11.1/etc/npmrc \
            .pyenv/versions/3.12.1/pip.conf .local/share/pipx/venvs/tool/pip.conf; do
        put $secret SECRET
    done
"""


def test_local_work_comes_back_as_a_branch_and_as_a_patch_after_a_crash(host, root):
    root.run(CHECKOUT)
    options = ["--repo", "/root/app", "--mutates-workspace"]
    agent = root.json("spawn", "--wait", *options, "echo two >>file")["agent_id"]
    root.run(f"cd ~/app && nfltrctl fetch {agent}")
    assert root.run(f"git -C ~/app show nfltr/{agent}:file").stdout == "one\ntwo\n"

    agent = root.json("spawn", *options, "echo rescued >new; echo started >&2; sleep 600")["agent_id"]
    host.wait_until(f"nfltrctl logs {agent} | grep -q started")
    host.crash()
    host.boot()
    assert root.completion(agent)["state"] == "failed"
    host.wait_until(f"nfltrctl diff {agent} | grep -qx +rescued")


def test_the_system_node_uses_its_own_ssh_key_and_a_checkout_in_a_closed_home(host):
    root, bob, alice = Account(host), Account(host, "bob"), Account(host, "alice")
    bob.run(CHECKOUT)
    alice.run(CHECKOUT + "echo alice >file; git commit -qam Two; chmod 700 ~")
    root.run(ORIGIN)
    origin = "bob@host:/srv/app.git"
    root.run(["nfltrctl", "setup", *SHELL_NODE, "--allow-repo", origin, "--workspace", "/home/alice/app"])

    script = f"test ! -e {NODE_HOME} && echo pushed >file"
    agent = root.json("spawn", "--wait", "--repo", origin, "--mutates-workspace", script)["agent_id"]
    assert bob.run(f"git -C /srv/app.git show nfltr/{agent}:file").stdout == "pushed\n"
    assert root.json("spawn", "--wait", "--mutates-workspace", "cat file")["text"] == "alice\n"

    report = root.run("systemd-analyze security nfltr-node").stdout
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 1.5


def test_a_restart_of_the_node_fails_neither_a_fetch_nor_a_push(host):
    root, bob = Account(host), Account(host, "bob")
    bob.run(CHECKOUT)
    root.run(ORIGIN)
    origin = "bob@host:/srv/app.git"
    root.run(["nfltrctl", "setup", *SHELL_NODE, "--allow-repo", origin])
    # This holds up the first fetch and the first push.
    hold = 'set -- $SSH_ORIGINAL_COMMAND; mkdir ~/"$1" 2>/dev/null && sleep 600; exec sh -c "$*"'
    bob.run("cat >~/hold", stdin=hold)
    bob.run("""sed -i 's|^|command="sh ~/hold" |' ~/.ssh/authorized_keys""")
    # A signal that ends git but not the node, which is then as if it were too busy to stop first.
    slow = "[Service]\nRestartKillSignal=SIGHUP\nTimeoutStopSec=1s\n"
    directory = "/etc/systemd/system/nfltr-node.service.d"
    root.run(f"mkdir -p {directory} && cat >{directory}/slow.conf && systemctl daemon-reload", stdin=slow)

    agent = root.json("spawn", "--repo", origin, "--mutates-workspace", "echo pushed >file")["agent_id"]
    for command in "git-upload-pack", "git-receive-pack":
        host.wait_until(f"test -d /home/bob/{command}")
        root.systemctl("restart", "nfltr-node")

    assert root.completion(agent)["state"] == "completed"
    assert bob.run(f"git -C /srv/app.git show nfltr/{agent}:file").stdout == "pushed\n"


def test_only_root_runs_commands_in_the_system_nodes_sandbox(host, root):
    user, cgroup = root.run(
        "nfltrctl node exec -- sh -c 'id -un; grep ^0: /proc/self/cgroup'"
    ).stdout.split()
    assert user == "nfltr-agent"
    assert re.search(r"/nfltr-agents.slice/nfltr-agent-\w+-1.scope$", cgroup)

    for other in "alice", "nfltr-node":
        result = root.run(f"runuser -u {other} -- nfltrctl node exec -- echo ran", status=None)
        assert result.returncode != 0 and result.stdout == "" and "Only root" in result.stderr


def test_a_users_agents_get_the_toolchains_without_the_credentials(host):
    alice = Account(host, "alice").set_up()
    alice.run(TOOLCHAINS)
    assert "Agents can read cargo: /home/alice/.cargo/bin\n" in alice.run(["nfltrctl", "setup"]).stderr

    script = "cargo; node; npm; python; tool; grep -rl SECRET /home/alice; test ! -w /home/alice/.cargo/bin"
    expected = "cargo\nnode v20.11.1\nnpm\npython\ntool\n"
    assert alice.answer(script) == expected
    assert alice.run(["nfltrctl", "node", "exec", "--", "sh", "-c", script]).stdout == expected

    # A toolchain that is removed costs only itself, before the launcher restarts and after.
    alice.run("rm -r .nvm")
    assert alice.answer("cargo") == "cargo\n"
    alice.systemctl("restart", "nfltr-node")
    assert alice.answer("cargo") == "cargo\n"

    alice.run(["nfltrctl", "setup", *SHELL_NODE, "--agent-environment", "PATH=/usr/bin"])
    assert alice.answer("echo $PATH $RUSTUP_HOME") == "/usr/bin /home/alice/.rustup\n"
