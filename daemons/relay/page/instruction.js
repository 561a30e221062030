import { Draft, byId, make, onPress, setNotice, setUsable, showRows } from "./dom.js";
import { describeFailure } from "./petitions.js";

/** @import { Hub } from "./hub.js" */

export class InstructionForm {
  #hub;
  #isBusy = false;
  #recipient = /** @type {HTMLSelectElement} */ (byId("recipient"));
  #draft = new Draft(/** @type {HTMLTextAreaElement} */ (byId("instruction")), "instruction");
  #button = onPress(byId("instruct"), () => this.#send());

  /** @param {Hub} hub */
  constructor(hub) {
    this.#hub = hub;
    this.#draft.field.addEventListener("input", () => this.update());
  }

  async #send() {
    const notice = byId("instruction-notice");
    const hubId = this.#recipient.value;

    this.#isBusy = true;
    setNotice(notice, "Sending…");
    this.update();
    try {
      await this.#draft.submit((text) => this.#hub.send({ type: "instruct", hub_id: hubId, text }));
      setNotice(notice, `Sent to ${hubId}.`, "good");
    } catch (error) {
      setNotice(
        notice,
        describeFailure(error, "It may have arrived, so look before you send it again."),
        "bad",
      );
    }
    this.#isBusy = false;
    this.update();
  }

  update() {
    const { snapshot, state, device } = this.#hub;
    const chosen = this.#recipient.value;
    // The chosen one stays, so that no text goes to another unnoticed.
    const hubIds = new Set([...(snapshot?.hub_ids ?? []), ...(chosen ? [chosen] : [])]);

    byId("instructing").hidden = snapshot?.mode !== "all" || !device.passkey || hubIds.size === 0;
    showRows(this.#recipient, [...hubIds], (id) => make("option", "", id));
    if (chosen) this.#recipient.value = chosen;
    setUsable(this.#button, state === "live" && !this.#isBusy && !this.#draft.isEmpty);
  }
}
