// Markdown, rendered by the server, at a cost that is linear in its length while it streams.

import { api } from "./api.js";
import { el, markup, sleep } from "./dom.js";

const PAUSE_MS = 40;
const SMALL_BLOCK = 2000;
const PIECE = 600;
const GROWTH = 1.1;
const BATCH_TEXTS = 500;
const BATCH_CHARACTERS = 500_000;

let batch = null;

/** Texts that are asked for together, as when a session opens, share a request. */
async function render(text) {
  if (!batch || batch.texts.length >= BATCH_TEXTS || batch.size + text.length > BATCH_CHARACTERS) {
    const texts = [];
    const rendered = Promise.resolve().then(() => {
      batch = null;
      return api("/api/render", { body: { texts } });
    });
    batch = { texts, size: 0, rendered };
  }
  batch.size += text.length;
  const index = batch.texts.push(text) - 1;
  return (await batch.rendered)[index];
}

export class Markdown {
  #open = el("div");
  element = el("div.prose", {}, this.#open);
  #text = "";
  #tail = ""; // The source of the open block, and all that has come since.
  #rendered = 0; // How much of the tail the server has rendered,
  #shown = 0; // and how much is on the page.
  #updating = false;
  #finished = false;

  static of(text) {
    const view = new Markdown();
    view.#text = view.#open.textContent = text;
    view.finish();
    return view.element;
  }

  append(text) {
    this.#text += text;
    this.#tail += text;
    if (!this.#updating) this.#update();
  }

  /** Renders the whole once, which also resolves what spans blocks, such as reference links. */
  async finish() {
    this.#finished = true;
    const whole = await render(this.#text).catch(() => null);
    if (!whole) {
      addEventListener("reconnected", () => this.finish(), { once: true });
      return this.element.replaceChildren(el("pre", {}, this.#text));
    }
    this.element.replaceChildren(markup(whole.settled + whole.open));
    for (const block of this.element.querySelectorAll("pre")) addCopyButton(block);
  }

  async #update() {
    this.#updating = true;
    while (!this.#finished && this.#shown < this.#tail.length) {
      const sent = this.#tail;
      const pieces = sent.length > PIECE && (splitCode(sent) ?? splitList(sent));
      // Another long block is rendered again only when it has grown by a fraction of itself.
      const worthIt = pieces || sent.length < SMALL_BLOCK || sent.length > this.#rendered * GROWTH;
      const parts = worthIt && (await Promise.all((pieces || [sent]).map(render)).catch(() => null));
      if (this.#finished) return;
      if (parts) {
        const part = parts.pop();
        for (const { settled, open } of parts) {
          this.#open.before(markup(settled + open));
          this.#open.previousElementSibling.classList.add("continued");
        }
        this.#open.before(markup(part.settled));
        this.#open.replaceChildren(markup(part.open));
        this.#tail = part.rest + this.#tail.slice(sent.length);
        this.#rendered = this.#shown = part.rest.length;
      } else {
        lastBlock(this.#open).append(sent.slice(this.#shown));
        this.#shown = sent.length;
      }
      await sleep(PAUSE_MS);
    }
    this.#updating = false;
  }
}

// A long block that still grows is shown as two, so that the first is never rendered or laid out again.

function splitCode(text) {
  const [opening, fence] = /^(`{3,}|~{3,})[^`\n]*\n/.exec(text) ?? [];
  if (!opening || new RegExp(`\\n {0,3}${fence}${fence[0]}*\\s*(\\n|$)`).test(text)) return null;
  const cut = text.lastIndexOf("\n") + 1;
  return cut > opening.length ? [text.slice(0, cut), opening + text.slice(cut)] : null;
}

function splitList(text) {
  const starts = [...text.matchAll(/^(?:[-*+]|\d+[.)]) /gm)].map(({ index }) => index);
  // A fence at the margin ends the list, and its lines may look like items.
  if (starts[0] !== 0 || starts.length < 2 || /^(```|~~~)/m.test(text)) return null;
  return [text.slice(0, starts.at(-1)), text.slice(starts.at(-1))];
}

function lastBlock(element) {
  const last = element.lastElementChild;
  return last?.matches("p, pre, pre > code, ul, ol, li, blockquote") ? lastBlock(last) : element;
}

function addCopyButton(block) {
  if (!navigator.clipboard) return; // Browsers offer it only on loopback and over HTTPS.
  const button = el("button", {}, "Copy");
  button.onclick = async () => {
    await navigator.clipboard.writeText(block.textContent);
    button.textContent = "Copied";
    await sleep(1500);
    button.textContent = "Copy";
  };
  const frame = el("div.code");
  block.replaceWith(frame);
  frame.append(block, button);
}
