// The box that a prompt is typed in. Its draft outlives a reload.

import { $, el } from "./dom.js";

export class Composer {
  #busy = false;

  /** `send(text)` resolves once the server has taken the prompt. Until then the text stays. */
  constructor(form, { send, stop }) {
    this.form = form;
    const box = (this.box = $("textarea", form));
    box.value = sessionStorage.getItem(form.id) ?? "";
    box.addEventListener("input", () => this.#changed());
    box.addEventListener("focus", () => this.#changed());
    box.addEventListener("keydown", (event) => {
      // Safari ends the composition before this event, and tells of it only by the key code.
      if (event.isComposing || event.keyCode === 229) return;
      if (event.key === "Escape" && this.#busy) stop();
      if (event.key === "Enter" && !event.shiftKey) {
        event.preventDefault();
        form.requestSubmit();
      }
    });
    $(".stop", form).onclick = stop;
    form.onsubmit = async (event) => {
      event.preventDefault();
      const text = box.value;
      if (this.#busy || !text.trim()) return;
      this.busy = true;
      try {
        await send(text);
      } catch (error) {
        if (error.name !== "AbortError") this.busy = false;
        throw error;
      }
      box.value = box.value.replace(text, "");
      this.#changed();
    };
  }

  set busy(busy) {
    const buttonHadFocus = this.form.querySelector("button:focus");
    this.#busy = $(".send", this.form).hidden = busy;
    $(".stop", this.form).hidden = !busy;
    if (buttonHadFocus) this.focus();
  }

  focus() {
    // On a touch screen, focus would cover half of the page with the keyboard.
    if (matchMedia("(hover: hover)").matches) this.box.focus();
  }

  suggest(container, prompts) {
    const send = (prompt) => {
      this.box.value = prompt;
      this.form.requestSubmit();
    };
    container.append(...prompts.map((prompt) => el("button", { onclick: () => send(prompt) }, prompt)));
  }

  #changed() {
    this.box.style.height = "auto";
    this.box.style.height = `${this.box.scrollHeight}px`;
    sessionStorage.setItem(this.form.id, this.box.value.slice(0, 1_000_000));
  }
}
