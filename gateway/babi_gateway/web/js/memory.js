// The memory's editor. Unsaved edits are kept in the browser's storage, which all tabs share.

import { api } from "./api.js";
import { $, el } from "./dom.js";

const CHANGED = "Unsaved edits. The memory has changed since you began, and saving keeps those changes too.";

export class MemoryEditor {
  #box = el("textarea", { "aria-label": "Memory", placeholder: "Nothing is remembered yet.", disabled: true, spellcheck: "false" });
  #status = el("p.muted", { role: "status" });
  #discard = el("button", { onclick: () => confirm("Discard your unsaved edits?") && this.#edit(this.#stored, this.#stored) }, "Discard edits");
  #stored = ""; // What the server last had.
  #base = ""; // What the text in the box is an edit of.
  #queue = Promise.resolve();
  #key;

  constructor(workspace) {
    this.#key = `memory ${workspace}`;
    const save = () => this.#inOrder(() => this.#save("Saved"));
    const clear = () => {
      if (this.#box.disabled || !confirm("Clear this workspace's memory?")) return;
      this.#edit(this.#base, "");
      return this.#inOrder(() => this.#save("Cleared"));
    };
    this.#box.oninput = () => this.#edit(this.#base, this.#box.value);
    this.#box.onkeydown = (event) => {
      if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      save();
    };
    const about = el("p.muted", {}, "What Babi keeps about this workspace from one session to the next.");
    const actions = [el("button.primary", { onclick: save, title: "Save (Ctrl+S)" }, "Save"), el("button", { onclick: clear }, "Clear"), this.#discard];
    this.element = el("div.sheet", {}, about, this.#box, el("div.actions", {}, actions), this.#status);
    addEventListener("storage", ({ key }) => key === this.#key && this.#showDraft() && this.refresh());
    this.#showDraft();
  }

  /** Shows what the agent has added, unless there are unsaved edits. */
  refresh() {
    return this.#inOrder(async () => {
      const { content } = await api("/api/memory");
      this.#stored = content;
      this.#box.disabled = false;
      if (this.#isEdited) this.#show(this.#base, this.#box.value);
      else if (content !== this.#base || this.#status.matches(".problem")) this.#show(content, content);
    });
  }

  get #isEdited() {
    return this.#box.value !== this.#base;
  }

  /** So that an older answer never replaces a newer one. */
  #inOrder(work) {
    const fail = ({ message }) => this.#say(this.#isEdited ? `Not saved. ${message}` : message, true);
    return (this.#queue = this.#queue.then(work).catch(fail));
  }

  async #save(done) {
    if (this.#box.disabled) return;
    const sent = this.#box.value;
    this.#say("Saving…");
    const { content } = await api("/api/memory", { method: "PUT", body: { content: sent, base: this.#base } });
    this.#stored = content;
    // What was typed meanwhile is an edit of what was sent.
    if (this.#box.value !== sent) return this.#edit(sent, this.#box.value);
    this.#edit(content, content);
    this.#say(content === sent ? `${done}.` : `${done}. What was changed meanwhile is kept.`);
  }

  #edit(base, text) {
    this.#show(base, text);
    if (this.#isEdited) localStorage.setItem(this.#key, JSON.stringify([base, text]));
    else localStorage.removeItem(this.#key);
  }

  /** Gives true if there is none. */
  #showDraft() {
    const draft = JSON.parse(localStorage.getItem(this.#key));
    this.#show(...(draft ?? [this.#stored, this.#stored]));
    return !draft;
  }

  #show(base, text) {
    this.#base = base;
    if (this.#box.value !== text) this.#box.value = text;
    this.#discard.hidden = $("#show-memory .dot").hidden = !this.#isEdited;
    this.#say(!this.#isEdited ? "" : base === this.#stored ? "Unsaved edits." : CHANGED);
  }

  #say(text, isProblem = false) {
    if (this.#status.textContent !== text) this.#status.textContent = text;
    this.#status.classList.toggle("problem", isProblem);
  }
}
