"""Headless Chromium, through its DevTools pipe. A tab is used as by a person: by labels and clicks."""

import base64
import hashlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from pathlib import Path

from support.certificates import make_certificate, public_key
from support.fleet import TIMEOUT, wait_until

AXE = Path(__file__).resolve().parents[1] / "node_modules" / "axe-core" / "axe.min.js"
# Not localhost, to which Chromium forgives a bad certificate.
HOST = "relay.test"
PHONE, DESKTOP = (390, 780), (1200, 780)
FLAGS = """--headless --remote-debugging-pipe --no-first-run --disable-gpu --disable-quic --disable-sync
    --disable-background-networking --disable-component-update --disable-extensions --no-proxy-server
    --disable-dev-shm-usage --hide-scrollbars --password-store=basic""".split()

# Chromium reads descriptor 3 and writes 4.
LAUNCH = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null'

# The visible button, summary or labelled field of that name, in the innermost part that also has `near`.
FIND = """(name, near) => {
    const names = (e) => e.labels?.[0]?.textContent ?? e.textContent;
    const distance = (e) => !e ? Infinity : e.textContent.includes(near) ? 0 : 1 + distance(e.parentElement);
    return [...document.querySelectorAll("button, summary, input, textarea, select")]
        .filter((e) => e.checkVisibility() && names(e).trim() === name)
        .sort((a, b) => distance(a) - distance(b))[0];
}"""

# hurry() makes every timer of a second or more fire now.
HURRY = """{
    const real = setTimeout, pending = new Map();
    window.setTimeout = (act, ms) => {
        const id = real(() => (pending.delete(id), act()), ms);
        if (ms >= 1000) pending.set(id, act);
        return id;
    };
    window.hurry = () => [...pending].forEach(([id, act]) => (pending.delete(id), clearTimeout(id), act()));
}"""


class Browser:
    """It trusts `certificate`, for HOST, the names under it and 127.0.0.1, as if a CA had issued it."""

    def __init__(self, wrapper=()):
        self.directory = Path(tempfile.mkdtemp(prefix="nfltr-browser-"))
        self.certificate, self.key = make_certificate(
            self.directory, "tls", f"DNS:{HOST}", f"DNS:*.{HOST}", "IP:127.0.0.1"
        )
        pin = base64.b64encode(hashlib.sha256(public_key(self.key)).digest()).decode()
        self.serials, self.calls, self.tabs, self.lock = itertools.count(1), {}, {}, threading.Lock()
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        assert program, "Chromium is not on PATH. Run: tools/dependencies e2e"
        flags = [f"--user-data-dir={self.directory}/profile", *FLAGS]
        flags += [f"--ignore-certificate-errors-spki-list={pin}"]
        flags += [f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP *.{HOST} 127.0.0.1"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        self.process = subprocess.Popen(
            [*wrapper, "sh", "-c", LAUNCH, "sh", program, *flags],
            env={"PATH": "/usr/bin:/bin", "HOME": str(self.directory), "LANG": "C.UTF-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        rest = b""
        while data := self.process.stdout.read1():
            *messages, rest = (rest + data).split(b"\0")
            for message in map(json.loads, messages):
                if "id" in message:
                    self.calls.pop(message["id"]).set_result(message)
                elif tab := self.tabs.get(message.get("sessionId")):
                    tab.on_event(message["method"], message["params"])

    def start_call(self, method, session=None, /, **parameters):
        message = {"id": next(self.serials), "method": method, "params": parameters}
        future = self.calls[message["id"]] = Future()
        message |= {"sessionId": session} if session else {}
        with self.lock:
            self.process.stdin.write(json.dumps(message).encode() + b"\0")
            self.process.stdin.flush()
        return future

    def call(self, method, session=None, /, **parameters):
        answer = self.start_call(method, session, **parameters).result(2 * TIMEOUT)
        if "error" in answer:
            raise BrowserError(method, answer["error"])
        return answer["result"]

    def new_device(self):
        """Returns a tab with storage of its own."""
        return Tab(self, self.call("Target.createBrowserContext")["browserContextId"])

    def close_devices(self):
        """Fails if a page threw, or broke its security policy."""
        tabs, self.tabs = self.tabs.values(), {}
        for context in {tab.context for tab in tabs}:
            self.call("Target.disposeBrowserContext", browserContextId=context)
        assert not [fault for tab in tabs for fault in tab.faults]

    def close(self):
        self.start_call("Browser.close")
        try:
            self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
            shutil.rmtree(self.directory, ignore_errors=True)


class BrowserError(Exception):
    pass


class Tab:
    def __init__(self, browser, context):
        self.browser, self.context, self.faults, self.requests = browser, context, [], []
        self.on_paused = None
        self.target = browser.call(
            "Target.createTarget", url="about:blank", browserContextId=context, newWindow=True
        )["targetId"]
        self.session = browser.call("Target.attachToTarget", targetId=self.target, flatten=True)["sessionId"]
        browser.tabs[self.session] = self
        for domain in "Runtime", "Log", "Network", "Page", "WebAuthn":
            self.call(f"{domain}.enable")
        self.call("Page.addScriptToEvaluateOnNewDocument", source=HURRY)
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        options = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True}
        options |= {"hasUserVerification": True, "isUserVerified": True}
        self.authenticator = self.call("WebAuthn.addVirtualAuthenticator", options=options)
        self.set_looks(PHONE, "light")

    def call(self, method, /, **parameters):
        return self.browser.call(method, self.session, **parameters)

    def on_event(self, name, event):
        if name == "Runtime.exceptionThrown":
            self.faults.append(event["exceptionDetails"])
        elif name == "Log.entryAdded" and event["entry"]["source"] == "security":
            self.faults.append(event["entry"]["text"])
        elif name == "Network.requestWillBeSent":
            self.requests.append(event["request"])
        elif name == "Fetch.requestPaused":
            threading.Thread(target=self.on_paused, args=[event], daemon=True).start()

    def new_tab(self):
        """Another of the same device, with the same passkeys."""
        tab = Tab(self.browser, self.context)
        for credential in self.passkeys():
            tab.call("WebAuthn.addCredential", credential=credential, **tab.authenticator)
        return tab

    def close(self):
        self.browser.call("Target.closeTarget", targetId=self.target)

    def passkeys(self):
        return self.call("WebAuthn.getCredentials", **self.authenticator)["credentials"]

    def set_user_verified(self, is_verified):
        self.call("WebAuthn.setUserVerified", isUserVerified=is_verified, **self.authenticator)

    def set_looks(self, size, scheme, scale=1):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        if "exceptionDetails" in answer:
            raise BrowserError(answer["exceptionDetails"])
        return answer["result"].get("value")

    def open(self, url):
        # For a new fragment Chromium answers at once, and only then does the owner's page reload itself.
        self.leave_document("Page.navigate", url=url)

    def reload(self):
        self.leave_document("Page.reload")

    def leave_document(self, method, **parameters):
        self.evaluate("window.isOld = true")
        assert "errorText" not in self.call(method, **parameters)
        wait_until(lambda: self.glance("!window.isOld && document.readyState !== 'loading'"))

    def glance(self, expression):
        try:
            return self.evaluate(expression)
        except BrowserError:  # It is between two documents.
            return None

    def text(self):
        return self.glance("document.body?.innerText") or ""

    def await_text(self, text, is_there=True, hurry=False):
        """With `hurry`, the page's long timers fire early: ever more rarely, to let an answer through."""
        started, delay = time.monotonic(), 0.25

        def has_come():
            nonlocal delay
            if hurry and time.monotonic() > started + delay:
                self.evaluate("hurry()")
                delay *= 2
            return (text in self.text()) == is_there

        try:
            wait_until(has_come)
        except AssertionError:
            print(f"--- the page\n{self.text()}\n{self.faults}", file=sys.stderr)
            raise

    def control(self, name, near, then):
        """Returns what the expression `then` makes of the control `e`."""
        return self.evaluate(f"((e) => {then})(({FIND})({json.dumps(name)}, {json.dumps(near)}))")

    def click(self, name, near=""):
        box = wait_until(
            lambda: self.control(
                name,
                near,
                "e && !e.disabled && e.ariaDisabled !== 'true' && "
                "(e.scrollIntoView({block: 'center'}), e.getBoundingClientRect().toJSON())",
            )
        )
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)

    def type(self, label, text, near=""):
        wait_until(lambda: self.control(label, near, "e && (e.focus(), e.select(), true)"))
        self.call("Input.insertText", text=text)

    def press(self, key):
        codes = {"Tab": {"windowsVirtualKeyCode": 9}, "Enter": {"windowsVirtualKeyCode": 13, "text": "\r"}}
        for kind in "keyDown", "keyUp":
            self.call("Input.dispatchKeyEvent", type=kind, key=key, **codes[key])

    def accessibility_faults(self):
        if not self.evaluate("'axe' in window"):
            self.evaluate(AXE.read_text() + ";0")
        return self.evaluate(
            "axe.run({preload: false}).then((r) => "
            "r.violations.flatMap((v) => v.nodes.map((n) => `${v.id}: ${n.html} ${n.failureSummary}`)))"
        )

    def screenshot(self, **options):
        return base64.b64decode(self.call("Page.captureScreenshot", **options)["data"])
