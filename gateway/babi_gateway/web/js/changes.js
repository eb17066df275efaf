// What a turn changed in files, and the buttons that undo and redo it.

import { api, sessionPath } from "./api.js";
import { changeCard } from "./cards.js";
import { ignoreEarlyClicks } from "./clicks.js";
import { count, el, fillOnOpen } from "./dom.js";

const UNFOLDED_FILES = 3;

export class Changes {
  #summary = el("summary");
  #buttons = el("fieldset.actions");
  #result = el("p.note", { role: "status", hidden: true });
  #shown = "";

  /** `onChange` is called when files may have been restored or removed. */
  constructor(sessionId, turn, onChange) {
    Object.assign(this, { path: sessionPath(sessionId), turn, onChange });
    const files = el("div.files");
    const details = fillOnOpen(el("details", {}, this.#summary, files), () => this.#fill(files));
    this.element = el("div.changes", {}, details, this.#buttons, this.#result);
  }

  show({ file_count: files, undone, can_redo: canRedo }) {
    const state = JSON.stringify([files, undone, canRedo]);
    if (state === this.#shown) return;
    this.#shown = state;
    this.#summary.textContent = `${count(files, "file")} changed${undone ? ", then undone" : ""}`;
    const action = undone ? canRedo && ["Redo", "redo"] : ["Undo", "undo"];
    this.#buttons.replaceChildren(...(action ? [this.#button(action[0], () => this.#change(action[1]))] : []));
  }

  #button(label, onclick) {
    return ignoreEarlyClicks(el("button", { onclick }, label));
  }

  async #fill(list) {
    try {
      const { files, notes } = await api(`${this.path}/diff`, { query: { turn: this.turn } });
      const cards = files.map((file) => Object.assign(changeCard(file), { open: files.length <= UNFOLDED_FILES }));
      list.replaceChildren(...cards, ...notes.map((note) => el("p.muted", {}, note)));
    } catch ({ message }) {
      list.replaceChildren(el("p.problem", {}, message));
    }
  }

  /** A complete undo needs no words here: the session gets a note of it. */
  async #change(action, options) {
    this.#buttons.disabled = this.#result.hidden = true;
    try {
      const { kept, failed } = await api(`${this.path}/${action}`, { body: { turn: this.turn, ...options } });
      const left = [...kept, ...failed];
      const replaceable = action === "undo" ? kept.filter((file) => file.can_force).map(({ path }) => path) : [];
      const force = () =>
        confirm(`Also replace the later changes to ${replaceable.join(", ")}?`) && this.#change("undo", { force: true });
      this.#result.replaceChildren(...left.map(({ path, reason }) => el("span", {}, `${path} stays as it is: ${reason}.`)));
      if (replaceable.length) this.#result.append(this.#button("Undo these too", force));
      this.#result.hidden = !left.length;
    } catch ({ message }) {
      Object.assign(this.#result, { textContent: message, hidden: false });
    }
    await this.onChange().finally(() => (this.#buttons.disabled = false));
  }
}
