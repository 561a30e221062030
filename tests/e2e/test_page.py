"""The owner's page in Chromium, against real daemons.

With NFLTR_SCREENSHOTS=DIRECTORY, each state that is checked is also saved there, in four looks.
"""

import json
import os
import random
import signal
import unicodedata
from pathlib import Path

import pytest

from support import claude
from support.browser import DESKTOP, HOST, PHONE, Browser
from support.devices import Pairing, b64, cryptography, unb64
from support.fleet import reload, wait_until
from support.messages_api import bash, say, script
from support.page import DishonestRelay, compare_codes, pair, posts, start_fleet
from support.trees import contents_below

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"

# What a script in the page gets out of the stored key.
EXPORT_KEY = """(async () => {
    const { privateKey } = (await (await import("./store.js")).loadDevice()).keys;
    return crypto.subtle.exportKey("jwk", privateKey).catch((error) => `${privateKey.type} ${error.name}`);
})()"""

# The boxes of a card for each tool input, with what is marked in brackets.
SHOW_COMMANDS = """async (texts) => {
    const petitions = texts.map((text, id) => ({ id, kind: "command", text }));
    const hub = { device: {}, now: Date.now };
    (await import("./petitions.js")).showPetitions(hub, { petitions, petitions_open: 0 });
    const part = (node) => node.localName === "mark" ? [node.textContent] : node.textContent;
    const boxes = (card) => [...card.querySelectorAll("pre")].map((box) => [...box.childNodes].map(part));
    return [...document.querySelectorAll("#petitions > li")].map(boxes);
}"""


@pytest.fixture(scope="session")
def browser():
    browser = Browser()
    yield browser
    browser.close()


@pytest.fixture
def fleet(bare_fleet, browser):
    yield start_fleet(bare_fleet, browser)
    browser.close_devices()


@pytest.fixture
def phone(fleet, browser):
    return pair(fleet, browser.new_device())


def check_looks(tab, state, schemes=("light",)):
    if directory := os.environ.get("NFLTR_SCREENSHOTS"):
        for size in DESKTOP, PHONE:
            for scheme in "dark", "light":
                tab.set_looks(size, scheme)
                picture = tab.screenshot(captureBeyondViewport=True)
                Path(directory, f"{state}-{size[0]}-{scheme}.png").write_bytes(picture)
    for scheme in schemes:
        tab.set_looks(PHONE, scheme)
        assert tab.accessibility_faults() == []
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE[0]


def set_mode(fleet, mode):
    fleet.hub.configure("hub", RemoteMode=mode)
    assert reload(fleet.hub["hub"])


def heard(session):
    """The type and the text of the next event, which must be the only one."""
    (event,) = session.call("wait_for_agents")["events"]
    return event["type"], "\n".join(event["text"].split("\n")[1:-1])


def test_from_pairing_to_a_tool_call_that_is_blocked_and_then_allowed(fleet, browser, api):
    policy, pushed = fleet.directory / "policy.json", fleet.shared / "pushed"
    rule = {"tool": "Bash", "deny_regex": r"\btouch\b", "reason": "This needs a look.", "ask": True}
    policy.write_text(json.dumps({"pre_tool_use": [rule]}))
    environment = [f"ANTHROPIC_BASE_URL={api.url}", f"ANTHROPIC_API_KEY={claude.API_KEY}"]
    harness = {"Harness": "claude-code", "ClaudePath": claude.executable(), "AgentEnvironment": environment}
    fleet.add_node(ToolPolicyFile=policy, **harness)

    tab = browser.new_device()
    relay = DishonestRelay(tab)
    tab.open(f"{fleet.origin}/owner")
    tab.await_text("Not paired")
    check_looks(tab, "unpaired")

    with Pairing(fleet.hub, "--origin", fleet.origin) as pairing:
        secret = pairing.link.split(".")[-2]
        tab.open(pairing.link)
        tab.await_text("Pair this device")
        assert secret not in json.dumps(tab.call("Page.getNavigationHistory")["entries"][-1]["url"])
        check_looks(tab, "naming")
        tab.type("Name of this device", "Walrus phone")
        tab.press("Tab"), tab.press("Enter")
        compare_codes(tab, pairing)
        check_looks(tab, "comparing")
        assert pairing.answer("y") == 0
    tab.await_text("Nothing needs you now")
    check_looks(tab, "idle")
    assert tab.evaluate(EXPORT_KEY) == "private InvalidAccessError"

    steps = bash(f"touch {pushed}-denied"), bash(f"touch {pushed}"), say(f"Walrus says {MARKUP}")
    agent = fleet.hub.spawn(f"{'Walrus, push it':200}{script(*steps)}")
    tab.await_text(f"touch {pushed}-denied\n")
    tab.click("Deny")
    tab.await_text(f"touch {pushed}\n")
    assert "This needs a look." in tab.text() and " left" in tab.text()
    check_looks(tab, "command", ("dark", "light"))

    tab.set_user_verified(False)
    tab.click("Approve")
    tab.await_text("Nothing was sent")
    check_looks(tab, "unverified", ())
    assert not pushed.exists()

    tab.set_user_verified(True)
    tab.click("Approve")
    tab.await_text(f"Walrus says {MARKUP}")
    assert [each["state"] for each in fleet.hub.wait(agent)] == ["completed"]
    assert [path.name for path in fleet.shared.glob("pushed*")] == ["pushed"]
    assert tab.evaluate("document.querySelectorAll('main :is(img, script, b)').length") == 0
    assert "Approved." in tab.text() and "<$0.01" in tab.text()
    check_looks(tab, "result", ())

    asked = [(request["url"], request["headers"]) for request in tab.requests]
    assert all(url.startswith(fleet.origin) for url, _ in asked)
    stored = contents_below(fleet.relay.directory).values()
    assert len(posts(tab)) >= 5 and len(relay.seen) >= 7
    at_relay = b"".join([*posts(tab), *relay.seen, *stored, json.dumps(asked).encode()])
    for plain in "Walrus", "touch ", "digest", "snapshot", agent, secret:
        assert plain.encode() not in at_relay

    assert tab.faults == []
    with pytest.raises(Exception, match="TrustedHTML"):
        tab.evaluate("document.body.innerHTML = '<b>x</b>'")
    wait_until(lambda: tab.faults).clear()


def test_questions_grants_and_instructions_in_two_tabs(fleet, node, phone, session):
    session.call("ask_owner", question=f"Tabs or spaces? {MARKUP}\u202e")
    phone.await_text(f"Tabs or spaces? {MARKUP}U+202E")
    phone.type("Your answer", "Spaces, süß 🙂")

    prompt = f"echo {MARKUP}\n\trm\u00a0-rf \u202egpj.x\u200b\x1b[2K\r\U000e0041 {'w' * 90}"
    session.call("request_approval", machine="node", prompt=prompt, reason="A release.")
    phone.await_text(f"echo {MARKUP}\n\trmU+00A0-rf U+202Egpj.xU+200B U+001B[2KU+000D U+E0041 www")
    assert "hidden characters" in phone.text() and "Send instruction" not in phone.text()
    assert phone.evaluate("document.activeElement.value") == "Spaces, süß 🙂"

    set_mode(fleet, "all")
    phone.reload()
    phone.await_text("Send instruction")
    check_looks(phone, "petitions", ("dark", "light"))

    other = phone.new_tab()
    other.open(f"{fleet.origin}/owner/")
    other.type("Your answer", "Tabs")
    phone.click("Send answer")
    assert heard(session) == ("answer", "Spaces, süß 🙂")
    other.await_text("no longer open")
    assert other.control("Your answer", "", "e.value") == "Tabs"
    check_looks(other, "settled", ())
    other.click("Dismiss")

    other.click("Approve")
    (event,) = session.call("wait_for_agents")["events"]
    assert event["type"] == "approved"
    phone.await_text("Nothing needs you now")

    phone.type("Instruction", "Stop\nat noon.")
    phone.click("Send instruction")
    phone.await_text("Sent to project.")
    assert heard(session) == ("message", "Stop\nat noon.")

    phone.type("Instruction", "x" * 20000)
    phone.click("Send instruction")
    phone.await_text("The hub refused this")
    assert phone.control("Instruction", "", "e.value.length") == 20000
    check_looks(phone, "refused", ())

    (device,) = fleet.hub.json("devices")["devices"]
    fleet.hub.ctl("devices", "--revoke", device["id"])
    phone.await_text("This device is revoked")
    assert "project" not in phone.text()
    check_looks(phone, "revoked")
    phone.click("Delete this device's key")
    other.await_text("Not paired")


def test_the_page_believes_nothing_that_a_dishonest_relay_makes_up_or_repeats(fleet, browser, session):
    tab = browser.new_device()
    relay = DishonestRelay(tab)
    with Pairing(fleet.hub, "--origin", fleet.origin) as pairing, cryptography() as crypto:

        def forge(real):
            device = wait_until(lambda: posts(tab))[0][1:66]
            messages = {"type": "code", "code": "forged"}, {"type": "paired", "secret": b64(bytes(32))}
            sealed = [crypto("seal", forger, device, b"\4", json.dumps(m).encode()) for m in messages]
            return real + [b"\4" + each for each in sealed] + [json.dumps(messages[0]).encode()]

        forger = crypto("generate")
        tab.open(pairing.link)
        tab.await_text("Pair this device")
        relay.lie(forge, lambda: tab.click("Pair with a passkey"))
        assert "Compare the code" in tab.text() and "forged" not in tab.text()
        compare_codes(tab, pairing)
        relay.tamper = list
        assert pairing.answer("y") == 0

    asked = session.call("ask_owner", question="First?")["id"]
    tab.await_text("First?")
    recorded = list(relay.seen)
    fleet.hub.ctl("answer", asked, "Yes.")
    assert heard(session) == ("answer", "Yes.")
    tab.await_text("First?", is_there=False)

    def flip(envelope, position):
        return envelope[:position] + bytes([envelope[position] ^ 1]) + envelope[position + 1 :]

    def damage(real):
        return recorded + [flip(each, at) for each in real for at in (0, 30, 70, len(each) - 1)]

    relay.lie(damage, lambda: session.call("ask_owner", question="Second?"))
    assert "Nothing needs you now" in tab.text() and "Live" in tab.text()
    relay.lie(lambda real: recorded, tab.reload)
    assert "Live" not in tab.text() and "First?" not in tab.text()

    relay.tamper = list
    set_mode(fleet, "all")
    tab.await_text("Second?", hurry=True)
    tab.await_text("Send instruction", hurry=True)

    # The replies are withheld.
    tab.type("Instruction", "Once.")
    relay.lie(lambda real: [], lambda: tab.click("Send instruction"))
    assert heard(session) == ("message", "Once.")
    tab.await_text("It may have arrived", hurry=True)
    check_looks(tab, "lost", ())
    relay.tamper = list
    tab.await_text("Live", hurry=True)

    tab.type("Instruction", "Twice?")
    relay.lie(lambda real: [], lambda: tab.click("Send instruction"))
    assert heard(session) == ("message", "Twice?")
    relay.tamper = list
    tab.reload()
    tab.await_text("Send instruction")
    assert tab.control("Instruction", "", "e.value") == ""
    tab.type("Your answer", "No.")
    tab.click("Send answer")
    assert heard(session) == ("answer", "No.")


def test_a_command_is_shown_with_nothing_lost_and_nothing_invisible(fleet, browser):
    tab = browser.new_device()
    tab.open(f"{fleet.origin}/owner/")
    tab.await_text("Not paired")
    dice = random.Random(1)
    alphabet = [
        *range(0x180),
        *range(0x2000, 0x2070),
        0x61C,
        0x3164,
        0xD800,
        0xFE0F,
        0xFEFF,
        0xE0041,
        0x1F642,
    ]
    commands = ["".join(map(chr, dice.choices(alphabet, k=60))) for _ in range(40)] + ["\u200b" * 200]
    ambiguous = ['{"command":"rm","command":"ls"}', '{"pid":9007199254740993}', '{"a":', "[1]", "{}"]
    inputs = ambiguous + [json.dumps({"command": command, "n": [1]}) for command in commands]

    cards = tab.evaluate(f"({SHOW_COMMANDS})({json.dumps(inputs)})")
    assert cards[: len(ambiguous)] == [[[text]] for text in ambiguous]
    for command, (parts, other) in zip(commands, cards[len(ambiguous) :], strict=True):
        plain = "".join(part for part in parts if isinstance(part, str))
        assert not {c for c in plain if unicodedata.category(c)[0] in "CZ" or c in "\u3164\ufe0f"} - {
            *" \n\t"
        }
        read = [p if isinstance(p, str) else [chr(int(n[2:], 16)) for n in p[0].split()] for p in parts]
        assert ("".join(map("".join, read)), other) == (command, ["[1]"])


def test_the_page_says_who_is_away_and_comes_back(fleet, phone, session):
    session.call("ask_owner", question="Still there?")
    phone.type("Your answer", "Yes.")

    fleet.hub["hub"].process.send_signal(signal.SIGSTOP)
    phone.await_text("Hub asleep", hurry=True)
    assert phone.control("Send answer", "", "e.ariaDisabled") == "true"
    check_looks(phone, "asleep")
    fleet.hub["hub"].process.send_signal(signal.SIGCONT)
    phone.await_text("Live")

    # Its socket stays open while it is down, so the network has to go instead.
    offline = {"latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}
    phone.call("Network.emulateNetworkConditions", offline=True, **offline)
    fleet.relay["relay"].restart()
    phone.await_text("No relay")
    check_looks(phone, "unreachable", ())
    fleet.hub["hub"].restart()
    phone.call("Network.emulateNetworkConditions", offline=False, **offline)
    phone.await_text("Live")
    phone.click("Send answer")
    phone.await_text("Answer sent.")

    set_mode(fleet, "off")
    phone.reload()
    phone.await_text("Refused")
    check_looks(phone, "off")


def test_dead_links_a_no_and_a_device_without_a_passkey(fleet, node, browser, session):
    tab = browser.new_device()
    with Pairing(fleet.hub) as pairing:
        base, secret, identity = pairing.link.rsplit(".", 2)
        tab.open(f"{base}.{b64(unb64(secret)[::-1])}.{identity}")
        tab.await_text("This link has expired")
        check_looks(tab, "expired")
        tab.open(pairing.link[:-1])
        tab.await_text("The link is not whole")

        tab.open(pairing.link)
        tab.await_text("reached by its IP address")
        check_looks(tab, "address", ())
        tab.click("Pair without a passkey")
        compare_codes(tab, pairing)
        assert pairing.answer("n") != 0
        tab.await_text("Pairing failed")

    with Pairing(fleet.hub) as pairing:
        tab.open(pairing.link)
        tab.click("Pair without a passkey")
        compare_codes(tab, pairing)
        assert pairing.answer("y") == 0

    session.call("request_approval", machine="node", prompt="Publish 2.0")
    tab.await_text("no passkey, so it cannot approve")
    assert tab.control("Approve", "", "e") is None
    check_looks(tab, "no-passkey", ())
    tab.click("Deny")
    assert heard(session)[0] == "denied"


def test_behind_a_certificate_warning_the_page_says_what_is_missing(bare_fleet, browser):
    bare_fleet.start_relay()
    tab = browser.new_device()
    with Pairing(bare_fleet.add_owner(), "--origin", f"{HOST}:{bare_fleet.port}") as pairing:
        # Chromium lets a virtual authenticator ignore the certificate.
        tab.call("WebAuthn.disable")
        tab.call("Page.navigate", url=pairing.link)
        # The warning shows its buttons before its script has made them work.
        tab.await_text("Advanced")
        wait_until(lambda: tab.evaluate("document.readyState") == "complete")
        tab.click("Advanced")
        tab.evaluate("document.getElementById('proceed-link').click()")
        tab.await_text("Pair this device")
        tab.click("Pair with a passkey")
        tab.await_text("a certificate that this browser trusts")
        assert "Pair without a passkey" in tab.text()
        check_looks(tab, "untrusted", ())
    browser.close_devices()
