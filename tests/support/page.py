"""The owner's page in a browser: pairing it, and a relay that lies to it."""

import base64
import json

from support.browser import HOST, BrowserError
from support.devices import Pairing
from support.fleet import wait_until


def start_fleet(fleet, browser, **hub_settings):
    """With a certificate that the browser trusts."""
    fleet.start_relay(Certificate=browser.certificate, PrivateKey=browser.key, Pin="yes")
    fleet.hub = fleet.add_owner(**hub_settings)
    fleet.origin = f"https://{HOST}:{fleet.port}"
    return fleet


def compare_codes(tab, pairing):
    tab.await_text(pairing.question().rpartition("code ")[2].partition("?")[0])


def pair(fleet, tab):
    with Pairing(fleet.hub, "--origin", fleet.origin) as pairing:
        tab.open(pairing.link)
        tab.click("Pair with a passkey")
        compare_codes(tab, pairing)
        assert pairing.answer("y") == 0
    tab.await_text("Live")
    return tab


def posts(tab):
    """The bodies that the tab has sent."""
    return [
        b"".join(base64.b64decode(part["bytes"]) for part in request["postDataEntries"])
        for request in tab.requests
        if request["method"] == "POST"
    ]


class DishonestRelay:
    """Sees each batch of envelopes on its way to the tab, and passes on what `tamper` makes of it."""

    def __init__(self, tab):
        self.tab, self.seen, self.tamper, self.cursor = tab, [], list, 0
        tab.on_paused = self.on_paused
        tab.call("Fetch.enable", patterns=[{"urlPattern": "*after_seq=*", "requestStage": "Response"}])

    def on_paused(self, event):
        request = {"requestId": event["requestId"]}
        try:
            if event.get("responseStatusCode") != 200:
                return self.tab.call("Fetch.continueRequest", **request)

            batch = json.loads(base64.b64decode(self.tab.call("Fetch.getResponseBody", **request)["body"]))
            real = [base64.b64decode(each["payload"]) for each in batch["envelopes"]]
            self.seen += real
            cursor = batch["envelopes"][-1]["seq"] if real else 0
            told = [{"seq": cursor, "payload": base64.b64encode(e).decode()} for e in self.tamper(real)]
            self.cursor = cursor
            # An empty envelope moves the page's cursor even if all are withheld.
            body = json.dumps({"envelopes": told + [{"seq": cursor, "payload": ""}] * bool(real)})
            body = base64.b64encode(body.encode()).decode()
            self.tab.call("Fetch.fulfillRequest", responseCode=200, body=body, **request)
        except BrowserError:
            pass  # The page has given up that request.

    def lie(self, tamper, provoke):
        """provoke() must make the hub speak. Returns once the page has dealt with the lie."""
        before, self.tamper = self.cursor, tamper
        provoke()
        wait_until(
            lambda: self.cursor > before
            and any(f"after_seq={self.cursor}&" in request["url"] for request in self.tab.requests)
        )
