import { byId, onPress, setNotice, setText, showScreen } from "./dom.js";
import { showFleet } from "./fleet.js";
import { Hub } from "./hub.js";
import { InstructionForm } from "./instruction.js";
import { pair } from "./pairing.js";
import { showPetitions, updateCards } from "./petitions.js";
import { loadDevice, onDeviceChange, saveDevice } from "./store.js";

const STATE_NAMES = {
  connecting: "Connecting",
  live: "Live",
  asleep: "Hub asleep",
  unreachable: "No relay",
  refused: "Refused",
  revoked: "Revoked",
};

/** @param {Hub} hub */
function describeState({ state, problem, device }) {
  if (state === "asleep")
    return `The hub ${device.hub} does not answer. It may be asleep, stopped or offline.`;
  if (state === "unreachable") return `${problem} Is this device online?`;
  return state === "refused" ? problem : "";
}

/** @param {Device} device */
function watch(device) {
  const hub = new Hub(device, show);
  const form = new InstructionForm(hub);
  /** @type {Snapshot | undefined} */
  let shown;

  function show() {
    const { state, snapshot } = hub;
    const trouble = describeState(hub);

    byId("state").className = `status ${state}`;
    setText(byId("state"), STATE_NAMES[state]);
    setText(byId("absence"), trouble || `Waiting for ${device.hub}…`);
    setNotice(byId("trouble"), snapshot && trouble ? `${trouble} What you see may be out of date.` : "");
    showScreen(state === "revoked" ? "revoked" : snapshot ? "fleet" : "absent");
    if (snapshot && snapshot !== shown) {
      showFleet((shown = snapshot));
      showPetitions(hub, snapshot);
    }
    updateCards();
    form.update();
  }

  setText(byId("hub"), device.hub);
  setText(byId("device"), `This device is ${device.name} (${device.id}).`);
  setInterval(updateCards, 1000);
  show();
  return hub.run();
}

async function main() {
  const fragment = location.hash;

  // It holds the link's secret.
  history.replaceState(null, "", location.pathname);
  addEventListener("hashchange", () => location.reload());
  onPress(byId("back"), () => location.reload());
  onPress(byId("forget"), () => saveDevice(undefined).then(() => location.reload()));

  let device = await loadDevice();
  if (fragment) {
    if (!(device = await pair(fragment, device))) return;
    await saveDevice(device);
  }

  onDeviceChange(() => location.reload());
  if (device) await watch(device);
  else showScreen("unpaired");
}

main().catch((error) => {
  setText(byId("fault"), String(error));
  showScreen("broken");
});
