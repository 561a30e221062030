// Keeps a session with the hub for as long as the page is looked at.

import { RelayError, sleep } from "./mailboxes.js";
import { PATIENCE_MS, Refusal, Session, Silence } from "./session.js";

const WATCH_INTERVAL_MS = 20_000;
const WATCH_LASTS_MS = 60_000;
const BACKOFF_MAX_MS = 30_000;

/** @typedef {"connecting" | "live" | "asleep" | "unreachable" | "refused" | "revoked"} HubState */

/** Waits that long, or until the user or the network comes back. @param {number} ms */
async function rest(ms) {
  const over = new AbortController();
  const { signal } = over;

  do {
    await new Promise((resolve) => {
      document.addEventListener("visibilitychange", resolve, { signal });
      addEventListener("online", resolve, { signal });
      if (!document.hidden) sleep(ms).then(resolve);
    });
  } while (document.hidden);
  over.abort();
}

/** @param {unknown} error @returns {HubState} */
function stateAfter(error) {
  if (error instanceof RelayError) return error.status === 401 ? "revoked" : "unreachable";
  if (error instanceof Refusal) return "refused";
  return error instanceof Silence ? "asleep" : "connecting";
}

export class Hub {
  /** @type {HubState} */
  state = "connecting";
  problem = "";
  /** @type {Snapshot | undefined} The latest, which is stale unless the state is "live". */
  snapshot;
  /** @type {Session | undefined} */
  #session;
  #clockOffset = 0;
  #failures = 0;
  #onChange;

  /** @param {Device} device @param {() => void} onChange */
  constructor(device, onChange) {
    this.device = device;
    this.#onChange = onChange;
  }

  /** By the hub's clock. */
  now() {
    return Date.now() + this.#clockOffset;
  }

  /** @param {Order} order */
  async send(order) {
    if (this.state !== "live" || !this.#session) throw new Error("The hub is not connected.");
    await this.#session.send(order);
  }

  /** @param {Session} session */
  async #watch(session) {
    // Hellos pile up at the relay while the hub sleeps, so they get rarer.
    const patience = () => Math.min(PATIENCE_MS * (1 + this.#failures), BACKOFF_MAX_MS);

    await session.open(patience());
    for (;;) {
      await session.watch(patience());

      const watched = Date.now();
      await Promise.race([rest(WATCH_INTERVAL_MS), session.ended]);
      // After a time in a pocket the view is not live, and the connection may be dead.
      if (Date.now() - watched > WATCH_LASTS_MS) throw new Error("The watch has lapsed.");
    }
  }

  async run() {
    for (;;) {
      const session = (this.#session = new Session(this.device, (snapshot) => {
        this.snapshot = snapshot;
        this.state = "live";
        this.#clockOffset = snapshot.time - Date.now();
        this.#failures = 0;
        this.#onChange();
      }));

      try {
        await this.#watch(session);
      } catch (error) {
        session.end(error);
      }

      /** @type {Error} */
      const cause = await session.ended.catch((error) => error);
      this.state = stateAfter(cause);
      this.problem = cause.message;
      if (this.state === "revoked" || this.state === "refused") this.snapshot = undefined;
      this.#onChange();
      await rest(this.state === "asleep" ? 0 : Math.min(250 * 2 ** this.#failures, BACKOFF_MAX_MS));
      this.#failures++;
    }
  }
}
