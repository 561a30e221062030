// The two mailboxes at the relay. Nothing that comes from here is believed until it is unsealed.

import { fromBase64, join, toHex } from "./bytes.js";
import { hmac } from "./envelope.js";

const POLL_MS = 25_000;
const PATIENCE_MS = 10_000;
const RETRY_MS = 600;
const TRIES = 3;

export const ENVELOPE_SIZE_MAX = 64 * 1024;

export class RelayError extends Error {
  /** @param {number} status 0 if there was no answer. */
  constructor(status) {
    super(status ? `The relay answers with the status ${status}.` : "The relay does not answer.");
    this.status = status;
  }
}

/** @param {number} ms @returns {Promise<void>} */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

export class Mailboxes {
  #secret;
  #signal;

  /** @param {Bytes} secret @param {AbortSignal} signal */
  constructor(secret, signal) {
    this.#secret = secret;
    this.#signal = signal;
  }

  /** @param {string} label */
  async #derive(label) {
    return toHex(await hmac(this.#secret, join(label)));
  }

  /**
   * Every call is safe to repeat.
   * @param {"up" | "down"} mailbox @param {string} query @param {RequestInit} options @param {number} waitMs
   */
  async #call(mailbox, query, options, waitMs) {
    const url = `/hooks/${(await this.#derive(mailbox)).slice(0, 32)}${query}`;
    const headers = { authorization: `Bearer ${await this.#derive("token")}` };

    for (let tries = 1; ; tries++) {
      const signal = AbortSignal.any([this.#signal, AbortSignal.timeout(waitMs + PATIENCE_MS)]);
      try {
        const response = await fetch(url, {
          ...options,
          headers,
          signal,
          cache: "no-store",
          credentials: "omit",
        });

        if (!response.ok) throw new RelayError(response.status);
        return await response.json();
      } catch (error) {
        this.#signal.throwIfAborted();
        if (tries === TRIES || signal.aborted) throw error instanceof RelayError ? error : new RelayError(0);
      }
      await sleep(RETRY_MS);
    }
  }

  /** @param {Bytes} envelope */
  async post(envelope) {
    await this.#call("up", "", { method: "POST", body: envelope }, 0);
  }

  /** @param {number} after @param {number} waitMs */
  async pull(after, waitMs) {
    /** @type {{envelopes: {seq: number, payload: string}[]}} */
    const answer = await this.#call("down", `?after_seq=${after}&wait_ms=${waitMs}`, {}, waitMs);

    try {
      return answer.envelopes.map(({ seq, payload }) => ({ seq, envelope: fromBase64(payload) }));
    } catch {
      throw new RelayError(0);
    }
  }

  async *envelopes() {
    for (let after = 0; ;) {
      const batch = await this.pull(after, POLL_MS);

      for (const { seq, envelope } of batch) {
        after = seq;
        yield envelope;
      }
      if (batch.length === 0) await sleep(RETRY_MS);
    }
  }
}
