// A list in the sidebar of what the server stores. Other tabs and gateways change it too.

import { api } from "./api.js";
import { $, el, icon } from "./dom.js";
import { redraw } from "./listing.js";

const PAGE = 100;
const POLL_MS = 3000;

export class SideList {
  #current = null;
  #search = "";
  #pages = 1;
  #reading = null;
  #timer;

  /**
   * `kind` names the route, its items and the element. `view` is where a row leads.
   * `describe(item)` gives `{ title, time, detail? }`, and `onRead(items)` hears of each reading.
   */
  constructor({ kind, view, describe, onRead }) {
    Object.assign(this, { kind, view, describe, onRead });
    this.list = $(`#${kind}`);
    this.note = el("p.muted", { role: "status" });
    this.more = el("button.quiet", { hidden: true, onclick: () => this.#showMore() }, "Show older");
    this.list.after(this.more, this.note);
    addEventListener("reconnected", () => this.refresh());
    document.addEventListener("visibilitychange", () => document.hidden || this.refresh());
  }

  search(words) {
    [this.#search, this.#pages] = [words.trim(), 1];
    return this.refresh();
  }

  async refresh(current = this.#current) {
    this.#current = current;
    clearTimeout(this.#timer);
    this.#reading?.abort();
    const { signal } = (this.#reading = new AbortController());
    const began = performance.now();
    try {
      const { items, next } = await this.#read(signal);
      this.#draw(items);
      this.more.hidden = !next;
      this.#say(items.length ? "" : this.#search ? "None has these words." : "None yet");
      this.onRead?.(items);
    } catch (error) {
      if (signal.aborted) return;
      this.#say(error.status <= 500 ? error.message : ""); // The banner tells of an outage.
    }
    // A search of a large store is slow, and must not keep the server busy.
    const pause = Math.max(POLL_MS, 10 * (performance.now() - began));
    this.#timer = setTimeout(() => document.hidden || $("#app").hidden || this.refresh(), pause);
  }

  async #read(signal) {
    const items = [];
    let next = "";
    for (let page = 0; page < this.#pages && next !== null; page++) {
      const query = { limit: PAGE, after: next, ...(this.#search && { search: this.#search }) };
      const found = await api(`/api/${this.kind}`, { query, signal });
      items.push(...found[this.kind]);
      next = found.next;
    }
    return { items, next };
  }

  async #showMore() {
    const shown = this.list.children.length;
    this.#pages += 1;
    await this.refresh();
    this.list.children[shown]?.firstChild.focus();
  }

  #say(text) {
    if (this.note.textContent !== text) this.note.textContent = text;
  }

  #draw(items) {
    const focused = $("li:focus-within", this.list)?.dataset.id;
    redraw(this.list, items.map((item) => ({ id: item.id, running: item.running, ...this.describe(item) })), (item) => this.#row(item));
    for (const row of this.list.children) {
      row.firstChild.ariaCurrent = row.dataset.id === this.#current ? "page" : null;
      // A row that has changed or moved has lost the focus.
      if (row.dataset.id === focused && !row.matches(":focus-within")) row.firstChild.focus({ preventScroll: true });
    }
  }

  #row(item) {
    const { title, time, detail } = item;
    const id = encodeURIComponent(item.id);
    const remove = async () => {
      if (!confirm(`Delete “${title}”?`)) return;
      // Another tab may have been first.
      await api(`/api/${this.kind}/${id}`, { method: "DELETE" }).catch((error) => error.status === 404 || Promise.reject(error));
      if (item.id === this.#current) location.replace(`#${this.view}`);
      else await this.refresh();
    };
    const link = { href: `#${this.view}/${id}`, title: `${title}\n${new Date(time * 1000).toLocaleString()}` };
    return el(
      "li",
      { "data-id": item.id },
      el("a", link, el("span.clip", {}, title), detail && el("span.muted.clip", {}, detail)),
      item.running && el("span.dot.live", { role: "img", "aria-label": "Running" }),
      el("button.quiet", { onclick: remove, "aria-label": `Delete ${title}`, title: "Delete" }, icon("trash")),
    );
  }
}
