// The compare view: a comparison that the server runs or has stored, and the list of them.

import { api, follow, interrupt, request, sessionPath, sourceOf, startJob } from "./api.js";
import { Composer } from "./composer.js";
import { $, announce, el, sleep, toast } from "./dom.js";
import { Lane, stateOf } from "./lane.js";
import { date } from "./listing.js";
import { SideList } from "./sidelist.js";

const RETRY_MS = 1500;

const pathOf = (id) => `/api/comparisons/${encodeURIComponent(id)}`;

export class Compare {
  #id = undefined; // Null while none is shown.
  #leaving = new AbortController();
  #listing = new SideList({ kind: "comparisons", view: "compare", describe, onRead: (items) => this.#listed(items) });

  constructor(about) {
    this.composer = new Composer($("#compare-form"), { send: (text) => this.#send(text), stop: () => this.#id && interrupt(this.#id) });
    this.composer.suggest($("#compare-welcome .suggestions"), about.suggestions.slice(-2));
    for (const name of about.backends) {
      $("#contestants").append(el("label.chip", {}, el("input", { type: "checkbox", value: name, checked: true }), name));
    }
    this.#listing.refresh();
  }

  async open(id) {
    this.composer.focus();
    if (id !== this.#id) await this.#show(id);
  }

  async #show(id) {
    this.#leaving.abort();
    const { signal } = (this.#leaving = new AbortController());
    this.#id = id;
    $("#compare-tab").hash = id ? `#compare/${encodeURIComponent(id)}` : "#compare";
    this.#listing.refresh(id);
    draw(null, []);
    $("#compare-welcome").hidden = Boolean(id);
    this.composer.busy = Boolean(id);
    try {
      while (id && !(await this.#follow(id, signal).catch(unlessTemporary))) await sleep(RETRY_MS);
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 404) return this.#leaveDeleted();
      toast(error.message);
    }
    this.composer.busy = false;
  }

  /** Shows it from its first event. Gives false if the stream ended before the comparison did. */
  async #follow(id, signal) {
    const record = await api(pathOf(id), { signal });
    const response = await request(`${sessionPath(id)}/events`, { signal });
    const lanes = new Map(record.backends.map((name) => [name, new Lane(name)]));
    draw(record, [...lanes.values()]);
    this.composer.busy = record.running;
    for await (const event of follow(sourceOf(response), signal, response)) lanes.get(event.backend)?.show(event);

    const unfinished = [...lanes].filter(([, lane]) => !lane.finished);
    const { endings } = unfinished.length ? await api(pathOf(id), { signal }) : record;
    if (unfinished.some(([name]) => !endings[name])) return false;
    for (const [name, lane] of unfinished) lane.show({ ...endings[name], type: endings[name].code === "done" ? "done" : "error" });
    if (record.running) announce("The comparison has ended.");
    this.#listing.refresh();
    return true;
  }

  async #send(message) {
    const backends = [...document.querySelectorAll("#contestants :checked")].map(({ value }) => value);
    if (!backends.length) throw new Error("Choose at least one backend.");
    const { id } = await startJob("/api/compare", { message, backends });
    this.#show(id);
    if (!$("#compare").hidden) history.pushState(null, "", $("#compare-tab").hash);
  }

  #listed(items) {
    $("#compare-tab .dot").hidden = !items.some(({ running }) => running);
    const id = this.#id;
    if (!id || items.some((item) => item.id === id)) return;
    // It may only be on a later page.
    api(pathOf(id)).catch(({ status }) => status === 404 && id === this.#id && this.#leaveDeleted());
  }

  #leaveDeleted() {
    toast("That comparison has been deleted.");
    if (!$("#compare").hidden) history.replaceState(null, "", "#compare");
    return this.#show(null);
  }
}

/** The server, or its database, may be back soon. */
function unlessTemporary(error) {
  if (error.name === "AbortError" || error.status < 500) throw error;
}

function describe({ prompt, created, running, endings }) {
  const states = Object.values(endings).map(({ code }) => stateOf(code));
  const failed = states.filter((state) => state === "failed").length;
  const result = running ? "running" : failed ? `${failed} of ${states.length} failed` : states.includes("stopped") ? "stopped" : "done";
  return { title: prompt, time: created, detail: `${result} · ${date(created)}` };
}

function draw(record, lanes) {
  Object.assign($("#compare-prompt"), { textContent: record?.prompt ?? "", hidden: !record });
  $("#lane-shortcuts").replaceChildren(...lanes.map(({ shortcut }) => shortcut));
  $("#lanes").replaceChildren(...lanes.map(({ element }) => element));
}
