"""`systemctl reload`, and certificates, under the real units."""

from support.hosts import wait_until

UNITS = ["nfltr-relay", "nfltr-hub", "nfltr-node", "nfltr-launcher"]


def test_systemctl_reload_applies_good_files_and_fails_on_bad_ones(host, operator):
    def write(daemon, line):
        directory = f"{operator.config}/{daemon}.conf.d"
        operator.run(f"mkdir -p {directory} && cat >{directory}/new.conf", stdin=f"# New\n{line}\n")

    def pids():
        return operator.systemctl("show", "--property=MainPID", *UNITS)

    agent, before = operator.start(), pids()
    write("node", "AgentEnvironment=NEW=yes\nTasksMax=77")
    operator.systemctl("reload", *UNITS)
    later = operator.start()
    assert operator.systemctl("show", "--value", "-p", "TasksMax", f"nfltr-agent-{later}-1.scope") == "77"

    for daemon in "relay", "hub", "node":
        write(daemon, "Typo=1")
        operator.systemctl("reload", f"nfltr-{daemon}", status=1)
        why = f"{operator.config}/{daemon}.conf.d/new.conf:2: there is no setting Typo="
        wait_until(lambda: why in host.journal(f"SYSLOG_IDENTIFIER=nfltr-{daemon}"))
        assert operator.user or why in operator.systemctl("status", "--full", f"nfltr-{daemon}")

    assert operator.answer("echo $NEW") == "yes\n"
    operator.release(agent)
    assert (operator.completion(agent)["text"], pids()) == ("run\n", before)


def test_the_hardened_relay_reads_a_certificate_that_is_installed_as_the_manual_says(host):
    def issue(name):
        host.run(
            f"cd /root && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} "
            "-keyout privkey.pem -out fullchain.pem && "
            "install -g nfltr-relay -m 640 fullchain.pem privkey.pem /etc/nfltr/"
        )

    def await_served(name):
        host.wait_until(
            f"openssl s_client -alpn h2 -connect 127.0.0.1:7443 </dev/null | grep 'subject=.*{name}'"
        )

    issue("first")
    host.write(
        "/etc/nfltr/relay.conf", "Certificate=/etc/nfltr/fullchain.pem\nPrivateKey=/etc/nfltr/privkey.pem\n"
    )
    host.run("nfltrctl relay init --address relay.example.org")
    await_served("first")
    issue("second")
    await_served("second")
