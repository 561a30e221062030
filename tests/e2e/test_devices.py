"""Paired devices, played by an independent implementation of docs/device-protocol.md."""

import os

import pytest

from support.devices import PRESENT, VERIFIED, Device, Pairing, b64, cryptography
from support.fleet import reload, wait_until
from support.plain import Curl
from support.trees import contents_below


@pytest.fixture(scope="module")
def crypto():
    with cryptography() as call:
        yield call


@pytest.fixture
def phone(fleet, crypto):
    return Device(fleet, crypto).pair()


def paired(hub):
    return [device["id"] for device in hub.json("devices")["devices"]]


def set_mode(device, mode):
    device.fleet.hub.configure("hub", RemoteMode=mode)
    assert reload(device.fleet.hub["hub"])


def petition(device, method, **arguments):
    """Returns the members that name it in a request."""
    made = device.fleet.hub.tool(method, **arguments)["id"]
    (shown,) = [each for each in device.watch(lambda s: made in str(s))["petitions"] if each["id"] == made]
    assert shown["text"] in arguments.values() and shown["expires"].endswith("Z") and shown["tool"] is None
    return {"petition": made, "digest": shown["digest"]}


def inbox(hub):
    return [
        (each["type"], each["text"])
        for each in hub.json("wait", "--all", "--timeout", "1s", status=None)["events"]
    ]


def assert_ignored(device, *envelopes):
    """The hub answers in order, so the next reply would be to one of them."""
    for envelope in envelopes:
        device.mail.post(envelope)
    assert device.request("no such request") == "INVALID_ARGUMENT"


def test_a_device_watches_the_fleet_and_the_relay_sees_none_of_it(fleet, hub, phone):
    assert [node["machine"] for node in phone.watch()["nodes"]] == ["node"]

    hub.run("echo purple-walrus; head -c 9000 /dev/zero | tr '\\0' x")
    while not (snapshot := phone.expect("snapshot"))["results"]:
        pass
    (result,), (agent,) = snapshot["results"], snapshot["agents"]
    assert result["text"].startswith("purple-walrus\nxxx") and result["truncated"]
    assert (agent["agent_id"], agent["status"]) == (result["agent_id"], "completed")
    assert snapshot["mode"] == "approve" and snapshot["hub_ids"] == [agent["hub_id"]]

    (listed,) = hub.json("devices")["devices"]
    assert (listed["id"], listed["name"], listed["passkey"]) == (phone.id, "phone", True)
    assert listed["origin"] == f"https://relay.example:{fleet.port}" and listed["last_seen"]

    stored = b"".join(contents_below(fleet.relay.directory).values())
    assert phone.mail.down.encode() in stored
    for secret in "walrus", "snapshot", "phone", "epoch_key", phone.mail.token:
        assert secret.encode() not in stored


def test_nothing_is_sent_unless_a_page_watches(hub, phone):
    hub.run("true")
    assert phone.mail.pull(wait_ms=1200) == []


def test_a_link_works_once_and_only_with_a_yes_at_the_terminal(fleet, crypto):
    assert "terminal" in fleet.hub.ctl("pair", stdin="y\n", status=2).stderr

    thief, owner = Device(fleet, crypto, "\x1b[2J\nthief"), Device(fleet, crypto)
    with Pairing(fleet.hub) as pairing:
        pairing.type("y")
        owner.use_link(pairing.link, secret=b64(bytes(32)))
        owner.use_link(pairing.link, passkey={"public_key": b64(b"no key")})
        assert owner.expect("refused")["error"]["code"] == "INVALID_ARGUMENT"

        thief.use_link(pairing.link)
        thief.expect("code")
        question = pairing.question()
        assert "thief" in question and "\x1b" not in question and "IP address" in question

        owner.use_link(pairing.link)
        while (refusal := owner.expect("refused"))["error"]["code"] != "TOKEN_REFUSED":
            pass
        assert "answer no" in refusal["error"]["message"]
        assert pairing.answer("") == 3
    assert thief.expect("refused")["error"]["code"] == "PERMISSION_DENIED"
    assert paired(fleet.hub) == []


def test_a_hub_has_at_most_eight_devices(fleet, crypto):
    devices = [Device(fleet, crypto, passkey=None).pair() for _ in range(8)]
    with pytest.raises(AssertionError, match="at most 8 devices"):
        Pairing(fleet.hub)
    fleet.hub.ctl("devices", "--revoke", devices[0].id.upper())
    assert Device(fleet, crypto).pair().id in paired(fleet.hub)


def test_forged_reflected_replayed_and_stale_envelopes_are_refused(fleet, crypto, phone):
    genuine = phone.seal_request("nonsense")
    altered = [
        genuine[:i] + bytes([genuine[i] ^ 1]) + genuine[i + 1 :] for i in (0, 17, 40, 90, len(genuine) - 1)
    ]
    assert_ignored(phone, *altered, genuine[:-1], genuine[:17], b"", os.urandom(200))

    # An earlier number is still good, and once.
    phone.mail.post(genuine)
    assert phone.expect("reply")["to"] == 1
    assert_ignored(phone, genuine)

    phone.mail.post(phone.seal_request("watch"))
    (from_hub,) = phone.mail.pull()
    assert_ignored(phone, from_hub, b"\x02" + from_hub[1:], genuine[:17] + from_hub[1:])

    other = Device(fleet, crypto).pair()
    other.session, other.n = phone.session, 50
    assert_ignored(phone, other.seal_request("nonsense"), other.seal_hello())
    other.mail.post(phone.seal_request("nonsense"))
    assert other.expect("gone")["session"] == phone.session

    assert phone.request("nonsense", time=phone.time - 121_000) == "TOKEN_REFUSED"
    assert phone.request("nonsense", time=phone.time + 3_600_000) == "TOKEN_REFUSED"
    assert "has not sealed" in fleet.hub["hub"].log()


def test_a_restart_voids_what_was_sealed_before_and_keeps_the_pairing(fleet, phone):
    held_back, old_key = phone.seal_request("watch"), phone.epoch_key
    fleet.hub["hub"].kill()
    fleet.relay["relay"].restart()
    fleet.hub["hub"].start()
    phone.mail.post(held_back)
    assert phone.expect("gone")["session"] == phone.session
    assert phone.hello().watch()["nodes"] == [] and phone.epoch_key != old_key


def test_a_device_has_a_rate_of_its_own(fleet, crypto, phone):
    other = Device(fleet, crypto).pair()
    assert any(
        burst(phone)["error"]["code"] == "TOO_MANY_REQUESTS" for _ in range(10)
    ), "100 requests at once were served"
    assert other.request("nonsense") == "INVALID_ARGUMENT"
    phone.mail.cursor = 0
    assert len(phone.mail.pull()) == 16


def burst(device):
    """Returns the last reply."""
    for _ in range(10):
        device.mail.post(device.seal_request("nonsense"))
    return [device.expect("reply") for _ in range(10)][-1]


def test_a_token_reaches_only_its_own_mailboxes_and_nobody_else_does(fleet, crypto, phone, tmp_path):
    mail, other = phone.mail, Device(fleet, crypto).pair().mail
    for verb, path in [
        ("GET", "/v1/mailboxes"),
        ("GET", f"/v1/mailboxes/hook:{mail.down}"),
        ("GET", "/v1/presence"),
        ("GET", "/v1/blobs"),
        ("GET", f"/hooks/{mail.up}"),
        ("POST", f"/hooks/{mail.down}"),
        ("GET", f"/hooks/{other.down}"),
        ("POST", f"/hooks/{other.up}"),
    ]:
        assert mail.call(verb, path)[0] == 401, path

    fleet.hub.ctl("key", "add", "ci", "-o", tmp_path / "ci.key")
    script = Curl.with_key_file(tmp_path / "ci.key")
    for name in f"hook:{mail.up}", f"hook:{mail.down}":
        assert script(f"/v1/mailboxes/{name}").refusal() == (404, "NOT_FOUND")
        assert script(f"/v1/mailboxes/{name}/ack", body={"through_seq": 2**52}).status == 404
        assert script(f"/v1/mailboxes/{name}", body=b"x").status == 403
        assert script(f"/v1/mailboxes/{name}", "-X", "DELETE").status == 403
        # This key has the hub's name.
        assert fleet.hub.ctl("mailbox", "append", name, "x", status=None).returncode != 0
    assert script(f"/hooks/{mail.down}").status == 401
    assert mail.pull(wait_ms=0) == [] and phone.watch()


def test_a_revoked_device_is_refused_even_if_the_relay_lets_it_in(fleet, crypto, phone):
    other = Device(fleet, crypto).pair()
    fleet.hub.ctl("devices", "--revoke", "nobody", status=3)
    fleet.hub.ctl("devices", "--revoke", phone.id)
    wait_until(lambda: not phone.mail.exist())

    assert_ignored(other, phone.seal_hello())
    other.mail.post(phone.seal_request("watch"))
    assert other.expect("gone")["session"] == phone.session
    fleet.hub["hub"].restart()
    assert paired(fleet.hub) == [other.id]
    assert f"paired the device {phone.id}" in fleet.hub["hub"].log()
    assert f"{phone.id} is no longer paired" in fleet.hub["hub"].log()


def test_a_corrupt_pin_file_refuses_everything_until_the_identity_is_rotated(fleet, crypto, phone):
    hub, pins = fleet.hub, fleet.hub["hub"].state / "devices"
    assert pins.stat().st_mode & 0o777 == 0o600
    pins.write_text(pins.read_text().replace('"phone"', '"phony"'))
    hub["hub"].restart()
    wait_until(lambda: not phone.mail.exist())
    assert "--rotate-identity" in hub.ctl("devices", status=None).stderr
    with pytest.raises(AssertionError, match="is damaged"):
        Pairing(hub)
    assert hub.nodes() == {}

    hub.ctl("pair", "--rotate-identity")
    again = Device(fleet, crypto).pair()
    assert again.identity != phone.identity and paired(hub) == [again.id]
    assert hub.json("pair", "--rotate-identity") == {"unpaired": 1}
    wait_until(lambda: not again.mail.exist())


def test_a_restored_hub_has_no_devices(fleet, phone, tmp_path):
    fleet.hub.ctl("backup", "--only", "hub", tmp_path / "backup")
    fleet.hub["hub"].stop()
    fleet.hub.ctl("restore", "--force", "--dir", fleet.hub.directory, tmp_path / "backup")
    fleet.hub["hub"].start()
    assert paired(fleet.hub) == []
    wait_until(lambda: not phone.mail.exist())


def test_a_move_unpairs_every_device(fleet, phone):
    fleet.start_relay("second")
    fleet.hub.ctl("hub", "move", fleet.relay.ctl("relay", "init").stdout)
    assert paired(fleet.hub) == []
    assert not (fleet.hub["hub"].state / "devices").exists()


def test_an_answer_takes_effect_once_also_across_a_restart(fleet, phone):
    question = petition(phone, "AskOwner", question="Which <b>colour</b>?\n\u202e\U0001f422")
    assert phone.request("answer", **{**question, "digest": "00" * 32}, text="red") == "INVALID_ARGUMENT"
    assert phone.request("answer", **question, text="x" * 20000) == "LIMIT_EXCEEDED"
    assert phone.request("deny", **question) == "INVALID_ARGUMENT"

    answer = phone.seal_request("answer", **question, text="mauve")
    assert phone.send(answer) is None
    assert_ignored(phone, answer)
    fleet.hub["hub"].kill()
    fleet.hub["hub"].start()
    phone.mail.post(answer)
    phone.expect("gone")
    assert phone.hello().request("answer", **question, text="mauve") == "NOT_FOUND"
    assert inbox(fleet.hub) == [("answer", "mauve")]
    assert f"{phone.id} has answered {question['petition']}" in fleet.hub["hub"].log()
    assert "mauve" not in fleet.hub["hub"].log()


def test_an_approval_needs_the_passkey_to_verify_its_user_for_that_request(fleet, hub, crypto, phone):
    ours, other = (petition(phone, "RequestApproval", machine="node", prompt=each) for each in "ab")
    lines = "approve", *ours.values()

    def approve(assertion, device=phone):
        return device.request("approve", **ours, assertion=assertion)

    for flaw in [
        {"flags": PRESENT},
        {"flags": VERIFIED},
        {"rp_id": "evil.example"},
        {"origin": "https://relay.example:1"},
        {"type": "webauthn.create"},
        {"crossOrigin": True},
        {"passkey": crypto("passkey", "ec")},
    ]:
        assert approve(phone.assertion(*lines, **flaw)) == "PERMISSION_DENIED", flaw
    for wrong in (
        ("approve", *other.values()),
        ("approve", ours["petition"], other["digest"]),
        ("instruct", *lines[1:]),
    ):
        assert approve(phone.assertion(*wrong)) == "PERMISSION_DENIED", wrong
    assert approve(None) == "PERMISSION_DENIED"

    of_first_request = phone.hello().assertion(*lines)
    assert approve(of_first_request, phone.hello()) == "PERMISSION_DENIED"
    assert approve(phone.assertion(*lines)) is None
    assert approve(phone.assertion(*lines)) == "NOT_FOUND"

    keyless = Device(fleet, crypto, passkey=None).pair()
    assertion = keyless.assertion("approve", *other.values(), passkey=phone.passkey)
    assert keyless.request("approve", **other, assertion=assertion) == "PERMISSION_DENIED"
    assert keyless.request("deny", **other) is None
    assert [kind for kind, _ in inbox(hub)] == ["approved", "denied"]


def test_the_remote_mode_decides_and_an_instruction_is_signed_for_its_text(fleet, crypto, phone):
    question = petition(phone, "AskOwner", question="Well?")

    def instruct(device, text, signed=None):
        assertion = device.assertion("instruct", "cli", signed or text)
        return device.request("instruct", hub_id="cli", text=text, assertion=assertion)

    assert instruct(phone, "by default") == "PERMISSION_DENIED"
    set_mode(phone, "view")
    assert phone.request("answer", **question, text="no") == "PERMISSION_DENIED"
    assert phone.watch()["mode"] == "view"
    set_mode(phone, "off")
    assert phone.request("watch") == "PERMISSION_DENIED"

    set_mode(phone, "ALL")
    assert instruct(phone, "stop it all", signed="stop it") == "PERMISSION_DENIED"
    assertion = phone.assertion("instruct", "cli", "once\nonly")
    for outcome in None, "PERMISSION_DENIED":
        assert phone.request("instruct", hub_id="cli", text="once\nonly", assertion=assertion) == outcome
    for algorithm in "ed25519", "rsa":
        assert instruct(Device(fleet, crypto, passkey=algorithm).pair(), algorithm) is None
    assert [text for _, text in inbox(fleet.hub)] == ["once\nonly", "ed25519", "rsa"]


def test_a_snapshot_has_as_many_whole_petitions_as_fit(fleet, phone):
    texts = [f"{i}" + "\x01" * 16000 for i in range(6)]
    for text in texts:
        fleet.hub.tool("AskOwner", question=text)
    snapshot = phone.watch()
    assert snapshot["petitions_open"] == 6 and [each["text"] for each in snapshot["petitions"]] == texts[:4]


def test_a_restored_relay_gets_back_the_paired_devices_and_not_the_revoked(fleet, crypto, phone, tmp_path):
    fleet.relay.ctl("backup", "--only", "relay", tmp_path / "backup")
    fleet.hub.ctl("devices", "--revoke", phone.id)
    newer = Device(fleet, crypto).pair()
    fleet.relay["relay"].stop()
    fleet.relay.ctl("restore", "--force", "--dir", fleet.relay.directory, tmp_path / "backup")
    fleet.relay["relay"].start()
    assert newer.hello().watch()["mode"] == "approve"
    wait_until(lambda: not phone.mail.exist())


def test_a_link_ends_with_its_terminal_with_the_next_link_and_with_the_hub(fleet, crypto):
    device = Device(fleet, crypto)
    with Pairing(fleet.hub) as first, Pairing(fleet.hub) as second:
        assert first.process.wait(30) == 3 and "replaced" in first.process.stderr.read()
        device.use_link(second.link)
        second.question()
        fleet.hub["hub"].restart()
        assert second.answer("y") != 0
    wait_until(lambda: not device.mail.exist())

    with Pairing(fleet.hub) as third:
        device.use_link(third.link, secret="")
    wait_until(lambda: not device.mail.exist())
    assert paired(fleet.hub) == []
