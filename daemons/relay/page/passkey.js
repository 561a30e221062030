import { join, toBase64Url } from "./bytes.js";

const ES256_EDDSA_RS256 = [-7, -8, -257];
const TIMEOUT_MS = 90_000;

/** Says why no passkey can be made here, as far as that is known without trying. */
export function passkeyObstacle() {
  if (/^\[|^[\d.]+$/.test(location.hostname))
    return "Passkeys need a host name, and this relay is reached by its IP address.";
  return "PublicKeyCredential" in window ? null : "This browser has no passkeys.";
}

/** @param {unknown} error */
function explain(error) {
  const { name, message } = /** @type {DOMException} */ (error);

  if (name === "SecurityError" || /certificate/i.test(message))
    return new Error("Passkeys need a host name, and a certificate that this browser trusts.");
  if (name === "NotAllowedError") return new Error("The passkey was cancelled, or could not verify you.");
  return new Error(`The passkey failed: ${message}`);
}

/** @param {Promise<Credential | null>} ceremony */
async function complete(ceremony) {
  try {
    return /** @type {PublicKeyCredential} */ (await ceremony);
  } catch (error) {
    throw explain(error);
  }
}

/** @param {string} name */
export async function createPasskey(name) {
  const random = () => crypto.getRandomValues(new Uint8Array(32));
  const credential = await complete(
    navigator.credentials.create({
      publicKey: {
        rp: { id: location.hostname, name: "nfltr" },
        user: { id: random(), name, displayName: name },
        challenge: random(),
        pubKeyCredParams: ES256_EDDSA_RS256.map((alg) => ({ type: "public-key", alg })),
        authenticatorSelection: { userVerification: "required", residentKey: "preferred" },
        timeout: TIMEOUT_MS,
      },
    }),
  );
  const publicKey = /** @type {AuthenticatorAttestationResponse} */ (credential.response).getPublicKey();

  if (!publicKey) throw new Error("This browser does not know the passkey's algorithm.");
  return { id: new Uint8Array(credential.rawId), publicKey };
}

/** @param {Bytes} id @param {(string | number)[]} request The lines that bind the assertion to one request. */
export async function assertPasskey(id, request) {
  const lines = ["nfltr passkey v1", location.origin, ...request];
  const challenge = await crypto.subtle.digest("SHA-256", join(lines.join("\n")));
  const credential = await complete(
    navigator.credentials.get({
      publicKey: {
        challenge,
        allowCredentials: [{ type: "public-key", id }],
        userVerification: "required",
        timeout: TIMEOUT_MS,
      },
    }),
  );
  const response = /** @type {AuthenticatorAssertionResponse} */ (credential.response);

  return {
    authenticator_data: toBase64Url(response.authenticatorData),
    client_data_json: toBase64Url(response.clientDataJSON),
    signature: toBase64Url(response.signature),
  };
}
