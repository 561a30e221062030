"""`systemctl reload`, and certificates, under the real units."""

from support.certificates import openssl
from support.fleet import wait_until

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


def test_the_hardened_relay_takes_a_certificate_that_is_installed_as_the_manual_says(host):
    def renew():
        request = ["req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=relay", "-keyout", "-"]
        host.write("/root/pair.pem", openssl(*request).decode(), 0o600)
        host.run("install -g nfltr-relay -m 640 /root/pair.pem /etc/nfltr/")

    renew()
    host.write("/etc/nfltr/relay.conf", "Certificate=/etc/nfltr/pair.pem\nPrivateKey=/etc/nfltr/pair.pem\n")
    host.run("nfltrctl relay init --address relay.example.org")
    renew()
    wait_until(lambda: "Serving the new certificate" in host.journal("--unit=nfltr-relay"))
