import { fromBase64, join, toBase64Url } from "./bytes.js";
import { byId, onPress, setNotice, setText, setUsable, showScreen } from "./dom.js";
import { Header, newKeyPair, seal, unseal } from "./envelope.js";
import { Mailboxes, RelayError } from "./mailboxes.js";
import { createPasskey, passkeyObstacle } from "./passkey.js";
import { PATIENCE_MS } from "./session.js";

const NAME_SIZE_MAX = 63;

/** @typedef {{secret: Bytes, identity: Bytes}} Link */
/** @typedef {{name: string, passkey: Awaited<ReturnType<typeof createPasskey>> | null}} Choice */

/** @param {string} fragment @returns {Link} */
function parseLink(fragment) {
  const [, secret, identity] = fragment.match(/^#1\.([\w-]{43})\.([\w-]{87})$/) ?? [];

  if (!secret || !identity) throw new Error("The link is not whole. Scan or copy it again.");
  return { secret: fromBase64(secret), identity: fromBase64(identity) };
}

function suggestName() {
  const system = navigator.userAgent.match(/iPhone|iPad|Android|Windows|Mac|Linux(?!.*Android)/);
  return system?.[0] ?? "Browser";
}

/** @returns {Promise<Choice>} */
function choose() {
  const field = /** @type {HTMLInputElement} */ (byId("name"));
  const [withPasskey, without] = [byId("pair"), byId("pair-without")];
  const obstacle = passkeyObstacle();

  /** @param {string} reason */
  function offerWithout(reason) {
    const consequence = "Without one, this device can watch, answer and deny, but not approve or instruct.";

    setNotice(byId("pair-notice"), `${reason} ${consequence}`);
    without.hidden = false;
  }

  field.value = suggestName();
  withPasskey.hidden = obstacle !== null;
  if (obstacle) offerWithout(obstacle);
  showScreen("naming");

  return new Promise((resolve) => {
    /** @param {boolean} wantsPasskey */
    async function submit(wantsPasskey) {
      const name = field.value.trim();

      if (name === "" || join(name).length > NAME_SIZE_MAX)
        return setNotice(byId("pair-notice"), `Give a name of at most ${NAME_SIZE_MAX} bytes.`, "bad");

      setUsable(withPasskey, false);
      try {
        resolve({ name, passkey: wantsPasskey ? await createPasskey(name) : null });
      } catch (error) {
        offerWithout(/** @type {Error} */ (error).message);
        setUsable(withPasskey, true);
      }
    }

    onPress(withPasskey, () => submit(true));
    onPress(without, () => submit(false));
    field.onkeydown = (event) => event.key === "Enter" && (obstacle ? without : withPasskey).click();
  });
}

/** @param {Link} link @param {Mailboxes} mailboxes @param {Choice} choice @returns {Promise<Device>} */
async function introduce({ secret, identity }, mailboxes, { name, passkey }) {
  const keys = await newKeyPair();
  const request = {
    type: "pair",
    secret: toBase64Url(secret),
    name,
    passkey: passkey && { id: toBase64Url(passkey.id), public_key: toBase64Url(passkey.publicKey) },
  };
  const silence = "The hub does not answer. Is nfltrctl pair still running?";
  const timer = setTimeout(() => setNotice(byId("code-notice"), silence), PATIENCE_MS);

  showScreen("comparing");
  await mailboxes.post(await seal(join([Header.PAIR], keys.publicKey), keys, identity, request));

  for await (const envelope of mailboxes.envelopes()) {
    const message = /** @type {PairingMessage | null} */ (await unseal(envelope, identity, keys));

    if (message?.type === "code") {
      clearTimeout(timer);
      setNotice(byId("code-notice"), "");
      setText(byId("code"), message.code);
    } else if (message?.type === "refused") throw new Error(message.error.message);
    else if (message?.type === "paired") {
      const { device: id, hub } = message;
      return {
        id,
        name,
        hub,
        keys,
        identity,
        secret: fromBase64(message.secret),
        passkey: passkey?.id ?? null,
      };
    }
  }
  throw new RelayError(0);
}

/**
 * Returns the new device, or leaves the reason why there is none on the screen.
 * @param {string} fragment @param {Device | undefined} old
 */
export async function pair(fragment, old) {
  const over = new AbortController();

  if (old) setNotice(byId("replace-notice"), `This replaces this browser's pairing with ${old.hub}.`);
  byId("back").hidden = !old;
  try {
    const link = parseLink(fragment);
    const mailboxes = new Mailboxes(link.secret, over.signal);

    // So that no passkey is made for a dead link.
    await mailboxes.pull(0, 0);
    return await introduce(link, mailboxes, await choose());
  } catch (error) {
    const isDead = error instanceof RelayError && error.status === 401;
    const dead = "This link has expired or has been used. It works once, within 10 minutes.";

    setText(byId("failure"), isDead ? dead : /** @type {Error} */ (error).message);
    showScreen("failed");
    return undefined;
  } finally {
    over.abort();
  }
}
