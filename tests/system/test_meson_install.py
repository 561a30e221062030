"""`meson install` from a clone gives a working machine, which no longer needs the clone."""

import shutil
import subprocess

import mesonbuild
import pytest

from support.installed import Account
from support.source import SOURCE

MESON = {path: path for path in ("/usr/bin/meson", *mesonbuild.__path__)}


@pytest.fixture
def checkout(tmp_path):
    """The files that git knows, built. The hosts have no headers to build with."""
    listing = ["git", "-C", SOURCE, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, text=True).split("\0"):
        if (SOURCE / name).is_file():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(SOURCE / name, tmp_path / name)

    options = ["--prefix=/usr/local", "--buildtype=plain", "-Dtests=false"]
    subprocess.run(["/usr/bin/meson", "setup", "build", *options], cwd=tmp_path, check=True)
    subprocess.run(["ninja", "--quiet", "-C", "build"], cwd=tmp_path, check=True)
    return tmp_path


def test_an_installation_in_usr_local_works_with_the_checkout_deleted(checkout, network):
    (host,) = network.boot("host", share=MESON)
    host.put(checkout, checkout)
    host.run(f"meson install -C {checkout}/build --no-rebuild && rm -r {checkout}", timeout=180)
    host.add_user("alice")
    root, alice = Account(host).set_up(), Account(host, "alice")
    assert root.answer("id -un") == "nfltr-agent\n"

    # This takes the bus's policy, and polkit's actions and rule.
    host.run("usermod --append --groups nfltr alice")
    assert alice.answer("id -un") == "nfltr-agent\n"

    assert alice.set_up().answer("id -un") == "alice\n"
    host.reboot()
    assert root.answer("echo back") == "back\n"
