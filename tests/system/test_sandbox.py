"""What an agent finds around it on a real host, under system units and under user units."""

TOOLS = """
set -e
echo 'int main(void) { return 42; }' >a.c && gcc a.c && ./a.out || echo gcc $?
git init -q && git add a.c && git -c user.name=A -c user.email=a@example.org commit -qm first
git log --format='git %s'
python3 -c 'import multiprocessing; print("python", multiprocessing.Pool(1).apply(abs, [-3]))'
node -e 'console.log("node", 6 * 7)'
getent hosts host | tr -s ' '
"""
IDENTITY = """
id -un; cat /proc/1/comm; readlink /proc/self/ns/pid
grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
"""


def test_an_agent_is_confined_and_its_tools_work(host, operator):
    name, init, namespace, *flags = operator.answer(IDENTITY).split()
    assert (name, init, flags) == (operator.user or "nfltr-agent", "nfltr-agent", ["0" * 16, "1", "2"])
    assert namespace != host.run("readlink /proc/1/ns/pid").stdout.strip()
    assert host.run("grep Seccomp: /proc/1/status").stdout == "Seccomp:\t0\n"

    assert operator.answer(TOOLS) == f"gcc 42\ngit first\npython 3\nnode 42\n{host.address} host\n"

    other = operator.start()
    host.run("loginctl enable-linger alice && systemctl start user@1000 && chmod 755 /home/* /root")
    hidden = [
        f"{operator.state}/node/identity",
        f"{operator.config}/node.conf",
        f"{operator.workspace(other)}/runs",
        "/home/alice/.profile",
        "/home/bob/.profile",
        "/root/.profile",
        "/run/dbus/system_bus_socket",
        "/run/systemd/private",
        "/run/user/1000/bus",
        "/run/user/1000/nfltr/node.sock" if operator.user else "/run/nfltr/node.sock",
    ]
    look = f"for path in {' '.join(hidden)}; do [ ! -e $path ] || echo $path; done"
    assert host.run(look).stdout.split() == hidden
    assert operator.answer(look) == ""

    buses = "for bus in --system --user; do busctl $bus list >/dev/null 2>&1; echo $?; done"
    assert host.run(buses, user="alice").stdout == "0\n0\n"
    assert operator.answer(buses) == "1\n1\n"
