// RFC 9180's single-shot mode_auth, with DHKEM(P-256, HKDF-SHA256), HKDF-SHA256 and AES-256-GCM.

import { join } from "./bytes.js";

const P256 = { name: "ECDH", namedCurve: "P-256" };
const POINT_SIZE = 65;
const MODE_AUTH = 2;
const KEM_SUITE = join("KEM", [0, 0x10]);
const HPKE_SUITE = join("HPKE", [0, 0x10, 0, 1, 0, 2]);
const INFO = "nfltr device v1";
/** What HKDF takes for an empty salt. WebCrypto has no empty keys. */
const NO_SALT = new Uint8Array(32);

export const Header = { PAIR: 1, HELLO: 2, REQUEST: 3, FROM_HUB: 4, GONE: 5 };

/** @returns {Promise<KeyPair>} No script can read its private half. */
export async function newKeyPair() {
  const { privateKey, publicKey } = await crypto.subtle.generateKey(P256, false, ["deriveBits"]);
  return { privateKey, publicKey: new Uint8Array(await crypto.subtle.exportKey("raw", publicKey)) };
}

/** @param {Bytes} secret @param {Bytes} message */
export async function hmac(secret, message) {
  const key = await crypto.subtle.importKey("raw", secret, { name: "HMAC", hash: "SHA-256" }, false, [
    "sign",
  ]);
  return new Uint8Array(await crypto.subtle.sign("HMAC", key, message));
}

/** @param {KeyPair} own @param {Bytes} point */
async function agree(own, point) {
  const other = await crypto.subtle.importKey("raw", point, P256, false, []);
  return new Uint8Array(
    await crypto.subtle.deriveBits({ name: "ECDH", public: other }, own.privateKey, 256),
  );
}

/** @param {Bytes} suite @param {Bytes} salt @param {string} label @param {Bytes | string} material */
function extract(suite, salt, label, material) {
  return hmac(salt, join("HPKE-v1", suite, label, material));
}

/** @param {Bytes} suite @param {Bytes} key @param {string} label @param {Bytes} info @param {number} size ≤ 32 */
async function expand(suite, key, label, info, size) {
  return (await hmac(key, join([0, size], "HPKE-v1", suite, label, info, [1]))).slice(0, size);
}

/** @param {Bytes} agreed @param {Bytes} parties @param {Bytes} header */
async function newCipher(agreed, parties, header) {
  const seed = await extract(KEM_SUITE, NO_SALT, "eae_prk", agreed);
  const shared = await expand(KEM_SUITE, seed, "shared_secret", parties, 32);
  const secret = await extract(HPKE_SUITE, shared, "secret", "");
  const context = join(
    [MODE_AUTH],
    await extract(HPKE_SUITE, NO_SALT, "psk_id_hash", ""),
    await extract(HPKE_SUITE, NO_SALT, "info_hash", INFO),
  );
  const key = await expand(HPKE_SUITE, secret, "key", context, 32);
  const iv = await expand(HPKE_SUITE, secret, "base_nonce", context, 12);

  return {
    algorithm: { name: "AES-GCM", iv, additionalData: header },
    key: await crypto.subtle.importKey("raw", key, "AES-GCM", false, ["encrypt", "decrypt"]),
  };
}

/** @param {Bytes} header @param {KeyPair} from @param {Bytes} to @param {object} message */
export async function seal(header, from, to, message) {
  const ephemeral = await newKeyPair();
  const agreed = join(await agree(ephemeral, to), await agree(from, to));
  const { algorithm, key } = await newCipher(agreed, join(ephemeral.publicKey, to, from.publicKey), header);
  const ciphertext = await crypto.subtle.encrypt(algorithm, key, join(JSON.stringify(message)));

  return join(header, ephemeral.publicKey, new Uint8Array(ciphertext));
}

/**
 * @param {Bytes} envelope @param {Bytes} from @param {KeyPair} to
 * @returns {Promise<unknown>} The hub's message, or null if the envelope is forged or for another tab.
 */
export async function unseal(envelope, from, to) {
  const enc = envelope.slice(1, 1 + POINT_SIZE);

  if (envelope[0] !== Header.FROM_HUB) return null;
  try {
    const agreed = join(await agree(to, enc), await agree(to, from));
    const { algorithm, key } = await newCipher(agreed, join(enc, to.publicKey, from), envelope.slice(0, 1));
    const plaintext = await crypto.subtle.decrypt(algorithm, key, envelope.subarray(1 + POINT_SIZE));

    return JSON.parse(new TextDecoder().decode(plaintext));
  } catch {
    return null;
  }
}
