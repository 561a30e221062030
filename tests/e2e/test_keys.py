"""A script's key reaches the relay's mailboxes, presence and blobs, and nothing else."""

import json
import os
import re
import signal
import subprocess

import pytest

from support.fleet import wait_until
from support.plain import VERSIONS, Curl
from support.source import example_script
from support.trees import contents_below
from support.wire import identity_of, refusal, sha256


def add_key(fleet, name="ci"):
    path = fleet.directory / f"{name}.key"
    assert fleet.hub.ctl("key", "add", name, "-o", path).stdout == ""
    return path


def secret_of(text):
    return bytes.fromhex(re.search(r"Bearer (\w+)", text)[1])


def present(machine, *options, **keywords):
    return {peer["name"] for peer in machine.json("presence", *options, **keywords)["peers"]}


def key_names(hub):
    return [key["name"] for key in hub.json("key", "list")["keys"]]


def test_one_file_serves_curl_and_nfltrctl_anywhere(fleet):
    path, elsewhere = add_key(fleet), fleet.machine("elsewhere")
    assert path.stat().st_mode & 0o777 == 0o600

    for version in VERSIONS:
        identity = Curl.with_key_file(path, version)("/v1/identity").json()
        assert (identity["account"], identity["name"], identity["role"]) == ("default", "ci", "ROLE_SCRIPT")
    assert (
        present(elsewhere, "--key-file", path)
        == present(elsewhere, env={"NFLTR_KEY_FILE": path})
        == {"owner"}
    )
    assert "--key-file" in elsewhere.ctl("presence", status=3).stderr

    secret = secret_of(path.read_text())
    for file, data in (contents_below(fleet.hub.directory) | contents_below(fleet.relay.directory)).items():
        assert secret not in data and secret.hex().encode() not in data, file


def test_key_is_printed_once_listed_and_never_takes_a_name_or_a_file(fleet, node):
    printed = fleet.directory / "printed"
    with printed.open("w") as output:
        fleet.hub.ctl("key", "add", "Nightly", stdout=output)
    assert secret_of(printed.read_text()) and printed.stat().st_mode & 0o777 == 0o600
    path = add_key(fleet)
    fleet.hub.ctl("invite", "invited")
    assert key_names(fleet.hub) == ["nightly", "ci"]
    assert re.search(r"^ci +\d", fleet.hub.ctl("key", "list").stdout, re.M)

    for name in "ci", "node", "invited":
        refused = fleet.hub.json("key", "add", name, "-o", fleet.directory / "unused", status=3)
        assert refused["error"]["code"] == "ALREADY_EXISTS" and not (fleet.directory / "unused").exists()
    assert "Name a new file" in fleet.hub.ctl("key", "add", "other", "-o", path, status=2).stderr
    fleet.hub.ctl("invite", "ci", status=3)
    fleet.hub.ctl("invite", "--role", "script", "other", status=2)
    assert (
        fleet.add_hub("second").json("key", "add", "other", status=3)["error"]["code"] == "PERMISSION_DENIED"
    )
    assert key_names(fleet.hub) == ["nightly", "ci"]
    assert fleet.relay.json("relay", "accounts")["accounts"][0]["machines"] == 3


def test_key_file_works_as_people_save_it_and_its_pin_is_checked(fleet):
    text, path = add_key(fleet).read_text(), fleet.directory / "variant"
    secret = secret_of(text).hex()
    for variant in (
        "\ufeff" + text.replace("\n", "\r\n"),
        text.replace("\n", " \n  ").replace(" = ", "=").strip(),
        text.replace(secret, secret.upper()).replace("Bearer", "bearer") + "retry = 3\n",
    ):
        path.write_text(variant)
        assert present(fleet.hub, "--key-file", path) == {"owner"}

    for variant, missing in (
        (secret, "key"),
        (re.sub("#.*", "", text), "address"),
        (text.replace('="\ni', '"\ni'), "pin"),
    ):
        path.write_text(variant)
        error = fleet.hub.ctl("presence", "--key-file", path, status=2).stderr
        assert f"no valid {missing}" in error and secret not in error

    path.write_text(re.sub("sha256//.{8}", "sha256//AAAAAAAA", text))
    assert fleet.hub.json("presence", "--key-file", path, status=3)["error"]["code"] == "peer_untrusted"
    with Curl.with_key_file(path).start("/v1/identity") as curl:
        assert curl.wait() == 90


def deputy_of(machine, daemon):
    name = f"xyz.nfltr.{daemon.title()}1"
    reply = machine.busctl(daemon, "call", name, "/" + name.replace(".", "/"), "xyz.nfltr.Member1", "GetKey")
    return secret_of(reply.stdout)


@pytest.mark.parametrize("kind", ["script", "deputy"])
def test_script_can_do_nothing_that_a_machine_does(fleet, node, client, kind):
    key = secret_of(add_key(fleet).read_text()) if kind == "script" else deputy_of(fleet.hub, "hub")
    assert key != identity_of(fleet.hub["hub"]).relay_key
    script, denied = client(key), ("PERMISSION_DENIED", "PERMISSION_DENIED")

    for method in "Invite", "Share", "Admit", "Revoke", "ListScripts", "Deputize", "GetTime":
        assert refusal(script.call, method)[:2] == denied
    assert refusal(script.connect)[:2] == denied
    for stream in script.dial("owner"), script.dial("node"), script.accept(1):
        assert stream.ending()[:2] == denied
    assert client(identity_of(fleet.hub["hub"]).relay_key).dial("ci").ending()[1] == "AGENT_OFFLINE"
    assert set(script.present()) == {"owner", "node"}


def test_joined_machine_needs_no_key_file_and_loses_its_access_with_its_name(fleet, node, client):
    assert present(fleet.hub) == present(node) == {"owner", "node"}
    key = deputy_of(node, "node")
    assert (
        refusal(client(identity_of(fleet.hub["hub"]).relay_key).call, "Deputize", key_hash=sha256(key))[1]
        == "ALREADY_EXISTS"
    )

    node["node"].stop()
    fleet.relay["relay"].restart()
    assert Curl.with_key(fleet, key)("/v1/identity").json()["name"] == "node"
    fleet.hub.ctl("revoke", "node")
    wait_until(lambda: Curl.with_key(fleet, key)("/v1/identity").status == 401)


def test_commands_that_stay_local_load_no_tls(build_dir):
    needed = subprocess.check_output(["readelf", "--dynamic", build_dir / "nfltrctl"], text=True)
    assert "libsystemd" in needed and not re.search("libssl|libcrypto|libnghttp2", needed)


def status_with(path):
    return Curl.with_key_file(path)("/v1/identity").status


def test_revoking_ends_a_key_and_its_long_poll_and_frees_the_name(fleet):
    path = add_key(fleet)
    curl = Curl.with_key_file(path)
    poll = curl.start(f"/v1/presence/events?wait_ms=25000&cursor={curl('/v1/presence').json()['cursor']}")
    wait_until(lambda: "relay_waiting_calls 1\n" in fleet.relay.ctl("metrics").stdout)

    assert fleet.hub.json("revoke", "CI") == {"relay_confirmed": True}
    assert curl.finish(poll).refusal() == (401, "UNAUTHENTICATED")
    assert (status_with(path), key_names(fleet.hub)) == (401, [])

    revoked = path.rename(path.with_suffix(".old"))
    add_key(fleet)
    fleet.relay["relay"].kill()
    fleet.relay["relay"].start()
    fleet.hub["hub"].restart()
    assert wait_until(lambda: fleet.hub.json("key", "list", status=None).get("keys"))[0]["name"] == "ci"
    assert (status_with(revoked), status_with(path)) == (401, 200)


def test_key_survives_a_restore_of_the_relay_and_so_does_a_revocation(fleet):
    kept, before, during = (add_key(fleet, name) for name in ("kept", "before", "during"))
    fleet.relay.ctl("backup", fleet.directory / "relay.tar.gz")
    fleet.hub.ctl("revoke", "before")

    fleet.relay["relay"].stop()
    wait_until(lambda: "Not connected" in fleet.hub["hub"].log())
    assert fleet.hub.json("revoke", "during") == {"relay_confirmed": False}
    fleet.relay.ctl("restore", "--force", fleet.directory / "relay.tar.gz")
    fleet.relay["relay"].start()

    wait_until(lambda: [status_with(each) for each in (kept, before, during)] == [200, 401, 401])
    assert key_names(fleet.hub) == ["kept"]


def test_restored_owner_lists_and_revokes_a_key_that_it_has_forgotten(fleet):
    fleet.hub.ctl("backup", fleet.directory / "hub.tar.gz")
    path = add_key(fleet)
    fleet.hub["hub"].stop()
    fleet.hub.ctl("restore", "--force", fleet.directory / "hub.tar.gz")
    fleet.hub["hub"].start()

    listed = wait_until(lambda: fleet.hub.json("key", "list", status=None).get("keys"))
    assert listed == [{"name": "ci", "created_unix_ms": 0}]
    fleet.hub.ctl("revoke", "ci")
    assert status_with(path) == 401


def test_after_a_move_scripts_need_new_keys_and_machines_nothing(fleet):
    assert present(fleet.hub) == {"owner"}
    add_key(fleet).unlink()
    fleet.start_relay(name="new-relay")
    fleet.hub.ctl("hub", "move", fleet.relay.ctl("relay", "init").stdout)

    assert key_names(fleet.hub) == [] and present(fleet.hub) == {"owner"}
    assert Curl.with_key_file(add_key(fleet)).url.endswith(f":{fleet.port}")
    assert status_with(fleet.directory / "ci.key") == 200


def test_an_account_has_500_scripts_and_their_list_fits(fleet, client):
    owner = client(identity_of(fleet.hub["hub"]).relay_key)
    for n in range(500):
        owner.call("Admit", name=f"{n:063}", role="ROLE_SCRIPT", key_hash=sha256(b"%d" % n))
    assert fleet.hub.json("key", "add", "more", status=3)["error"]["code"] == "LIMIT_EXCEEDED"
    assert len(key_names(fleet.hub)) == 500


def test_the_manuals_script_follows_presence_across_a_restart_of_the_relay(fleet):
    command = ["sh", "-ec", example_script("api.md"), "follow", add_key(fleet)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env={"PATH": "/usr/bin"}, start_new_session=True
    ) as script:
        try:
            answers = map(json.loads, script.stdout)
            assert [peer["name"] for peer in next(answers)["peers"]] == ["owner"]
            fleet.add_hub("second")
            assert [(each["kind"], each["peer"]["name"]) for each in next(answers)["events"]] == [
                ("ARRIVED", "second")
            ]
            fleet.relay["relay"].restart()
            assert "peers" in next(answers)
        finally:
            os.killpg(script.pid, signal.SIGTERM)


def test_revoking_ends_an_upload(fleet):
    with Curl.with_key_file(add_key(fleet), "--http1.1").start(
        f"/v1/blobs/{sha256(bytes(2)).hex()}",
        "--upload-file",
        "-",
        "-H",
        "Content-Length: 2",
        "-H",
        "Transfer-Encoding:",
    ) as upload:
        wait_until(lambda: "relay_waiting_calls 1\n" in fleet.relay.ctl("metrics").stdout)
        fleet.hub.ctl("revoke", "ci")
        assert Curl.finish(upload, bytes(2)).refusal() == (401, "UNAUTHENTICATED")
    assert fleet.hub.json("blob", "list")["blobs"] == []
