// The box that a prompt is typed in. Its draft outlives a reload.

import { ignoreEarlyClicks } from "./clicks.js";
import { $, el } from "./dom.js";

export class Composer {
  #busy = false;
  #sending = null;
  #send;
  #attachments;

  /** `send(text, files)` resolves once the server has taken the prompt. Until then the text stays. */
  constructor(form, { send, stop, attachments }) {
    this.form = form;
    this.#send = send;
    this.#attachments = attachments;
    // A prompt that is on its way can be stopped only once it has arrived.
    const stopOnceSent = () => Promise.resolve(this.#sending).then(stop, () => {});
    const box = (this.box = $("textarea", form));
    box.value = sessionStorage.getItem(form.id) ?? "";
    box.addEventListener("input", () => this.#changed());
    box.addEventListener("focus", () => this.#changed());
    box.addEventListener("keydown", (event) => {
      // Safari ends the composition before this event, and tells of it only by the key code.
      if (event.isComposing || event.keyCode === 229) return;
      if (event.key === "Escape" && this.busy) stopOnceSent();
      if (event.key === "Enter" && !event.shiftKey) {
        event.preventDefault();
        if (!event.repeat) form.requestSubmit(); // A held key was meant for what had the focus before.
      }
    });
    $(".stop", form).onclick = stopOnceSent;
    form.onsubmit = async (event) => {
      event.preventDefault();
      const [text, files] = [box.value, attachments?.files ?? []];
      if (!(await this.#submit(text, files))) return;
      box.value = box.value.replace(text, "");
      for (const file of files) this.#attachments.remove(file);
      this.#changed();
    };
  }

  get busy() {
    return this.#busy || Boolean(this.#sending);
  }

  set busy(busy) {
    this.#busy = busy;
    this.#showButton();
  }

  focus() {
    // On a touch screen, focus would cover half of the page with the keyboard.
    if (matchMedia("(hover: hover)").matches) this.box.focus();
  }

  suggest(container, prompts) {
    container.append(...prompts.map((prompt) => el("button", { onclick: () => this.#submit(prompt, []) }, prompt)));
  }

  /** Returns whether it was sent. */
  async #submit(text, files) {
    if (this.busy || !(text.trim() || files.length)) return false;
    this.#sending = this.#send(text, files);
    this.#showButton();
    try {
      await this.#sending;
    } finally {
      this.#sending = null;
      this.#showButton();
    }
    return true;
  }

  /** Send and Stop take each other's place. */
  #showButton() {
    const [shown, other] = (this.busy ? [".stop", ".send"] : [".send", ".stop"]).map((name) => $(name, this.form));
    if (!shown.hidden) return;
    if (other.matches(":focus")) this.focus();
    other.hidden = true;
    ignoreEarlyClicks(shown).hidden = false;
  }

  #changed() {
    this.box.style.height = "auto";
    this.box.style.height = `${this.box.scrollHeight}px`;
    sessionStorage.setItem(this.form.id, this.box.value.slice(0, 1_000_000));
  }
}
