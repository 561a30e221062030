// The cryptography of devices.py, by @hpke/core and Node.js. It answers each line [name, ...arguments] with a line.
// Bytes are in hexadecimal. A private key stays here, and is named by its public half.
import { Buffer } from "node:buffer";
import { generateKeyPairSync, sign } from "node:crypto";
import process from "node:process";
import { createInterface } from "node:readline";
import { Aes256Gcm, CipherSuite, DhkemP256HkdfSha256, HkdfSha256 } from "@hpke/core";

const suite = new CipherSuite({
  kem: new DhkemP256HkdfSha256(),
  kdf: new HkdfSha256(),
  aead: new Aes256Gcm(),
});
const hex = (data) => Buffer.from(data).toString("hex");
const bytes = (text) => Uint8Array.from(Buffer.from(text, "hex")).buffer;
const info = bytes(hex("nfltr device v1"));
const keys = new Map();

const operations = {
  async generate() {
    const pair = await suite.kem.generateKeyPair();
    const name = hex(await suite.kem.serializePublicKey(pair.publicKey));
    keys.set(name, pair);
    return name;
  },
  async seal(from, to, aad, text) {
    const recipientPublicKey = await suite.kem.deserializePublicKey(bytes(to));
    const parameters = { recipientPublicKey, senderKey: keys.get(from), info };
    const { enc, ct } = await suite.seal(parameters, bytes(text), bytes(aad));
    return hex(enc) + hex(ct);
  },
  async open(from, to, aad, enc, ciphertext) {
    const senderPublicKey = await suite.kem.deserializePublicKey(bytes(from));
    const parameters = { recipientKey: keys.get(to), senderPublicKey, enc: bytes(enc), info };
    return suite.open(parameters, bytes(ciphertext), bytes(aad)).then(hex, () => "");
  },
  passkey(type) {
    const pair = generateKeyPairSync(type, { namedCurve: "P-256", modulusLength: 2048 });
    const name = hex(pair.publicKey.export({ type: "spki", format: "der" }));
    keys.set(name, pair.privateKey);
    return name;
  },
  sign(name, data) {
    const key = keys.get(name);
    return hex(sign(key.asymmetricKeyType === "ed25519" ? null : "sha256", Buffer.from(data, "hex"), key));
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...values] = JSON.parse(line);
  process.stdout.write(`${await operations[name](...values)}\n`);
}
