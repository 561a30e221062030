// One conversation with the hub. Its key is new, so nothing from an earlier one opens.

import { fromBase64, fromHex, join, toBase64Url, toHex } from "./bytes.js";
import { Header, newKeyPair, seal, unseal } from "./envelope.js";
import { ENVELOPE_SIZE_MAX, Mailboxes, sleep } from "./mailboxes.js";
import { assertPasskey } from "./passkey.js";

export const PATIENCE_MS = 10_000;
/** Requests count from 1, which leaves this number for the hello. */
const HELLO = 0;

export class Silence extends Error {}
/** The hub has said no. */
export class Refusal extends Error {}
/** The request may or may not have taken effect. */
export class Doubt extends Error {}

export class Session {
  #device;
  #onSnapshot;
  #life = new AbortController();
  #mailboxes;
  /** @type {{id: string, epochKey: Bytes} | undefined} */
  #welcome;
  #heard = { n: 0, time: 0 };
  #lastRequest = HELLO;
  #lastWatch = -1;
  /** @type {Map<number, (error: Failure | null) => void>} */
  #waiters = new Map();
  /** @type {Promise<never>} Rejects with the reason for its end. */
  ended;

  /** @param {Device} device @param {(snapshot: Snapshot & {time: number}) => void} onSnapshot */
  constructor(device, onSnapshot) {
    const { signal } = this.#life;

    this.#device = device;
    this.#onSnapshot = onSnapshot;
    this.#mailboxes = new Mailboxes(device.secret, signal);
    this.ended = new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
    this.ended.catch(() => {});
  }

  /** @param {unknown} reason */
  end(reason) {
    this.#life.abort(reason);
  }

  /** @param {SessionMessage} message */
  #receive(message) {
    if (message.type === "welcome")
      this.#welcome ??= { id: message.session, epochKey: fromBase64(message.epoch_key) };
    if (message.session !== this.#welcome?.id || message.n <= this.#heard.n) return;

    this.#heard = { n: message.n, time: message.time };
    if (message.type === "welcome") this.#waiters.get(HELLO)?.(null);
    else if (message.type === "reply") this.#waiters.get(message.to)?.(message.error);
    else if (message.type === "snapshot") {
      this.#waiters.get(this.#lastWatch)?.(null);
      this.#onSnapshot(message);
    }
  }

  /** @param {KeyPair} keys */
  async #listen(keys) {
    for await (const envelope of this.#mailboxes.envelopes()) {
      const message = await unseal(envelope, this.#device.identity, keys);
      const isGone = envelope[0] === Header.GONE && toHex(envelope.subarray(1)) === this.#welcome?.id;

      this.#life.signal.throwIfAborted();
      if (message) this.#receive(/** @type {SessionMessage} */ (message));
      else if (isGone && this.#waiters.size > 0) throw new Error("The hub has ended the session.");
    }
  }

  /** @param {number} n @param {Bytes} envelope @param {number} patienceMs */
  async #exchange(n, envelope, patienceMs) {
    /** @type {Promise<Failure | null>} */
    const answer = new Promise((resolve) => this.#waiters.set(n, resolve));

    // Only once the relay has the envelope is a silence the hub's.
    this.#mailboxes
      .post(envelope)
      .then(() => sleep(patienceMs))
      .then(() => this.#waiters.has(n) && this.end(new Silence()))
      .catch((error) => this.end(error));
    try {
      const failure = await Promise.race([answer, this.ended]);
      if (failure) throw new Refusal(failure.message);
    } finally {
      this.#waiters.delete(n);
    }
  }

  /** @param {number} n @param {object} request */
  #sealRequest(n, request) {
    if (!this.#welcome || this.#life.signal.aborted) throw new Error("The connection to the hub broke.");

    const header = join([Header.REQUEST], fromHex(this.#welcome.id));
    return seal(header, this.#device.keys, this.#welcome.epochKey, {
      ...request,
      n,
      time: this.#heard.time,
    });
  }

  /** @param {number} patienceMs */
  async open(patienceMs) {
    const keys = await newKeyPair();
    const hello = { type: "hello", key: toBase64Url(keys.publicKey) };
    const envelope = await seal(join([Header.HELLO]), this.#device.keys, this.#device.identity, hello);

    this.#listen(keys).catch((error) => this.end(error));
    await this.#exchange(HELLO, envelope, patienceMs);
  }

  /** @param {number} patienceMs */
  async watch(patienceMs) {
    const n = (this.#lastWatch = ++this.#lastRequest);
    await this.#exchange(n, await this.#sealRequest(n, { type: "watch" }), patienceMs);
  }

  /** @param {number} n @param {Order} order */
  #assert(n, order) {
    if (order.type !== "approve" && order.type !== "instruct") return undefined;
    if (!this.#device.passkey) throw new Error("This device has no passkey.");

    const subject = order.type === "instruct" ? [order.hub_id, order.text] : [order.petition, order.digest];
    return assertPasskey(this.#device.passkey, [this.#welcome?.id ?? "", n, order.type, ...subject]);
  }

  /**
   * Resolves once the effect is on the hub's disk. Any failure but a Doubt means that there was none.
   * @param {Order} order
   */
  async send(order) {
    const n = ++this.#lastRequest;
    const envelope = await this.#sealRequest(n, { ...order, assertion: await this.#assert(n, order) });

    if (envelope.length > ENVELOPE_SIZE_MAX)
      throw new Error("The text is too long for a message of 64 KiB.");
    try {
      await this.#exchange(n, envelope, PATIENCE_MS);
    } catch (error) {
      throw error instanceof Refusal ? error : new Doubt();
    }
  }
}
