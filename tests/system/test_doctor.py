"""The checks of nfltrctl doctor that need a service manager."""

import re

from support.fleet import wait_until


def test_doctors_remedies_mend_units_and_lingering(host, operator):
    def failures():
        return [each for each in operator.json("doctor", status=None)["findings"] if each["status"] != "ok"]

    wait_until(lambda: not failures())
    # As after su.
    operator.run("env -u XDG_RUNTIME_DIR -u DBUS_SESSION_BUS_ADDRESS nfltrctl doctor")
    operator.systemctl("stop", "nfltr-node")
    operator.systemctl("disable", "nfltr-hub")
    expected = ["nfltr-hub.service will not start at boot.", "nfltr-node.service is not running."]
    if operator.user:
        host.run(["rm", f"/var/lib/systemd/linger/{operator.user}"])
        expected.insert(0, "It stops when you log out.")

    found = failures()
    assert list(dict.fromkeys(each["message"] for each in found)) == expected
    assert operator.systemctl("is-active", "nfltr-node", status=3) == "inactive"

    for each in found:
        command = re.search("`(.+?)`", each["remedy"])[1]
        (host if command.startswith("sudo ") else operator).run(command.removeprefix("sudo "))
    wait_until(lambda: not failures())
