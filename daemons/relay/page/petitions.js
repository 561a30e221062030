// What waits for the owner. A card is made once and never redrawn, so what was read is what is approved.

import { Draft, byId, exact, make, onPress, prose, setNotice, setText, setUsable } from "./dom.js";
import { Doubt, Refusal } from "./session.js";

/** @import { Hub } from "./hub.js" */

/** When a card goes, another slides under the finger. It cannot be approved for this long. */
const SETTLE_MS = 700;
const TITLES = {
  question: "Question",
  grant: "Grant this task?",
  command: "Allow this tool call?",
};

/** @type {Map<string, Card>} */
const cards = new Map();
let settledAt = 0;

/** @param {unknown} error @param {string} ifInDoubt */
export function describeFailure(error, ifInDoubt) {
  const { message } = /** @type {Error} */ (error);

  if (error instanceof Doubt) return `The hub has not confirmed this. ${ifInDoubt}`;
  return error instanceof Refusal ? `The hub refused this: ${message}` : `${message} Nothing was sent.`;
}

/**
 * Returns null if the members would not tell all that the JSON says, as with a repeated name or a long number.
 * @param {string} json @returns {[string, unknown][] | null}
 */
function membersOf(json) {
  try {
    const input = JSON.parse(json);
    const canonical = json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\s+/g, (token) =>
      token.startsWith('"') ? JSON.stringify(JSON.parse(token)) : "",
    );

    return canonical.startsWith('{"') && JSON.stringify(input) === canonical ? Object.entries(input) : null;
  } catch {
    return null;
  }
}

/** @param {Petition} petition */
function makeSubject({ kind, text }) {
  if (kind === "question") return make("p", "quote", prose(text));

  const members = kind === "command" ? membersOf(text ?? "") : null;
  if (!members) return make("pre", "exact", exact(text));

  const parts = members.flatMap(([name, value]) => [
    make("dt", "faint quote", exact(name)),
    make("dd", "", make("pre", "exact", exact(typeof value === "string" ? value : JSON.stringify(value)))),
  ]);
  return make("dl", "members", ...parts);
}

/** @param {Petition} petition @param {HTMLElement} subject */
function makeWarning({ kind }, subject) {
  if (kind === "question") return null;
  if (subject.querySelector("mark"))
    return make("p", "notice bad", "This has hidden characters. They are shown by their numbers.");

  const isSuspect = kind === "command" && /[^\p{ASCII}]/u.test(subject.textContent);
  return isSuspect && make("p", "notice", "This has characters outside ASCII, which may look like others.");
}

/** @param {Petition} petition */
function makeOrigin({ tool, machine, agent_id: agent, hub_id: hubId }) {
  const place = [tool, machine && `on ${machine}`].filter(Boolean).join(" ");
  return make("p", "faint quote", exact([place, agent, `from ${hubId}`].filter(Boolean).join(" · ")));
}

/** @param {number} ms */
function formatTimeLeft(ms) {
  const seconds = Math.ceil(ms / 1000);
  const minutes = Math.floor(seconds / 60);

  if (seconds <= 0) return "Expired";
  if (minutes >= 120) return `${Math.floor(minutes / 60)} h left`;
  if (minutes >= 60) return `${minutes} min left`;
  return `${minutes}:${String(seconds % 60).padStart(2, "0")} left`;
}

class Card {
  isOpen = true;
  #isBusy = false;
  #failure = "";
  /** @type {Draft | undefined} */
  #draft;
  #hub;
  #petition;
  #clock = make("span", "clock");
  #notice = make("p", "notice");
  #accept;
  #deny = onPress(make("button", "", "Deny"), () => this.#send("deny", "Denied."));
  #dismiss = onPress(make("button", "", "Dismiss"), () => this.#remove());

  /** @param {Hub} hub @param {Petition} petition */
  constructor(hub, petition) {
    const isQuestion = petition.kind === "question";
    const subject = makeSubject(petition);

    this.#hub = hub;
    this.#petition = petition;
    this.#accept = isQuestion
      ? onPress(make("button", "primary", "Send answer"), () => this.#send("answer", "Answer sent."))
      : onPress(make("button", "primary", "Approve"), () => this.#send("approve", "Approved."));
    this.#clock.role = "timer";
    this.#notice.role = "status";
    this.element = make(
      "li",
      "card",
      make(
        "div",
        "",
        make("div", "row", make("h3", "", TITLES[petition.kind]), this.#clock),
        makeOrigin(petition),
      ),
      petition.reason && make("p", "quote", prose(petition.reason)),
      subject,
      petition.kind === "grant" &&
        make("p", "faint", "For one turn, it may then do what that node denies unless approved."),
      makeWarning(petition, subject),
      isQuestion && this.#makeField(),
      this.#notice,
      make("div", "actions", this.#deny, this.#accept, this.#dismiss),
    );
  }

  #makeField() {
    const field = make("textarea", "");
    const label = make("label", "", "Your answer");

    field.id = label.htmlFor = `answer-${this.#petition.id}`;
    field.rows = 2;
    this.#draft = new Draft(field, field.id);
    field.addEventListener("input", () => this.update());
    return make("div", "field", label, field);
  }

  /** @param {"answer" | "approve" | "deny"} type @param {string} success */
  async #send(type, success) {
    const about = { petition: this.#petition.id, digest: this.#petition.digest };

    this.#isBusy = true;
    this.#failure = "";
    setNotice(byId("outcome"), "");
    this.update();
    try {
      if (type === "answer") await this.#draft?.submit((text) => this.#hub.send({ type, ...about, text }));
      else await this.#hub.send({ type, ...about });
      this.isOpen = false;
      setNotice(byId("outcome"), success, "good");
    } catch (error) {
      this.#failure = describeFailure(
        error,
        "If the request is still open when the hub is back, try again.",
      );
    }
    this.#isBusy = false;
    this.update();
  }

  #remove() {
    if (this.element.contains(document.activeElement)) byId("waiting").focus({ preventScroll: true });
    this.element.remove();
    cards.delete(this.#petition.id);
    settledAt = performance.now() + SETTLE_MS;
    setTimeout(updateCards, SETTLE_MS + 10);
    updateCards();
  }

  /** @param {boolean} mayAct @param {boolean} mayAccept */
  #explain(mayAct, mayAccept) {
    if (this.#isBusy) return "Sending…";
    if (!this.isOpen) return "This is no longer open. It has been settled, or has expired.";
    if (this.#failure) return this.#failure;
    if (!mayAct) return "The hub's remote mode lets this device only watch.";
    return mayAccept ? "" : "This device has no passkey, so it cannot approve.";
  }

  update() {
    const { kind, expires } = this.#petition;
    const hasDraft = this.#draft?.isEmpty === false;

    // One that is typed into, or whose fate the owner has not seen, stays until it is dismissed.
    if (!this.isOpen && !this.#isBusy && !this.#failure && !hasDraft) return this.#remove();

    const left = expires ? Date.parse(expires) - this.#hub.now() : Infinity;
    const mayAct = this.#hub.snapshot?.mode === "approve" || this.#hub.snapshot?.mode === "all";
    const mayAccept = kind === "question" || this.#hub.device.passkey !== null;
    const isReady = this.#hub.state === "live" && !this.#isBusy && left > 0;
    const isOver = !this.isOpen && !this.#isBusy;

    setText(this.#clock, expires && !isOver ? formatTimeLeft(left) : "");
    setNotice(this.#notice, this.#explain(mayAct, mayAccept), this.#failure && !isOver ? "bad" : "");
    setUsable(this.#accept, isReady && (kind === "question" ? hasDraft : performance.now() >= settledAt));
    setUsable(this.#deny, isReady);
    this.#accept.hidden = isOver || !mayAct || !mayAccept;
    this.#deny.hidden = isOver || !mayAct || kind === "question";
    this.#dismiss.hidden = !isOver;
  }
}

export function updateCards() {
  for (const card of cards.values()) card.update();
  byId("no-petitions").hidden = cards.size > 0;
}

/** @param {Hub} hub @param {Snapshot} snapshot */
export function showPetitions(hub, { petitions, petitions_open: total }) {
  const open = new Set(petitions.map(({ id }) => id));

  for (const [id, card] of cards) card.isOpen = open.has(id);
  for (const petition of petitions.filter(({ id }) => !cards.has(id))) {
    const card = new Card(hub, petition);

    cards.set(petition.id, card);
    byId("petitions").append(card.element);
    setNotice(byId("outcome"), "");
  }

  const unshown = total - petitions.length;
  setNotice(byId("more-petitions"), unshown > 0 ? `${unshown} more will show once these are settled.` : "");
  setText(byId("news"), total > 0 ? `${total} waiting for you` : "");
  updateCards();
}
