// The compare view: one prompt, and a lane for each backend.

import { follow, interrupt, request, sourceOf } from "./api.js";
import { changeCard } from "./cards.js";
import { Composer } from "./composer.js";
import { $, announce, duration, el, followEnd, number } from "./dom.js";
import { Transcript } from "./transcript.js";

class Lane {
  #transcript = new Transcript({ bare: true, inWorkspace: false });
  #dot = el("span.dot.live");
  #status = el("span.muted", {}, "preparing");
  #figures = el("footer");

  constructor(backend) {
    const scroller = el("div.scroll", {}, this.#transcript.element);
    const title = el("h2", {}, this.#dot, backend, this.#status);
    this.element = el("section.lane", { "aria-label": backend }, title, scroller, this.#figures);
    followEnd(scroller, this.#transcript.element);
  }

  get finished() {
    return !this.#dot.classList.contains("live");
  }

  show(event) {
    this.#transcript.show(event);
    if (event.type === "turn_start") this.#status.textContent = "working";
    if (event.type === "done" || event.type === "error") {
      this.#status.textContent = event.type === "done" ? "done" : event.code === "interrupted" ? "stopped" : "failed";
      this.#dot.classList.remove("live");
    }
    if (event.type === "comparison") this.#showFigures(event);
  }

  #showFigures({ seconds, first_token_seconds: first, usage, tool_calls: calls, changes }) {
    const figures = {
      Time: duration(seconds),
      "First token": first === null ? "none" : duration(first),
      "Tokens in": usage ? number(usage.input_tokens) : "unknown",
      Out: usage ? number(usage.output_tokens) : "unknown",
      "Tool calls": number(calls.length),
    };
    this.#figures.append(
      el("dl", {}, Object.entries(figures).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)))),
      el("div", {}, changes.length ? changes.map(changeCard) : el("span.muted", {}, "No files changed")),
    );
  }
}

export class Compare {
  #race = null;

  constructor(about) {
    const stop = () => this.#race && interrupt(this.#race.id);
    this.composer = new Composer($("#compare-form"), { send: (text) => this.#send(text), stop });
    this.composer.suggest($("#compare-welcome .suggestions"), about.suggestions.slice(-2));
    for (const name of about.backends) {
      $("#contestants").append(el("label.chip", {}, el("input", { type: "checkbox", value: name, checked: true }), name));
    }
  }

  async open() {
    this.composer.focus();
    const saved = JSON.parse(sessionStorage.getItem("race"));
    if (saved && !this.#race) await this.#follow(saved);
  }

  async #send(message) {
    const backends = [...document.querySelectorAll("#contestants :checked")].map(({ value }) => value);
    if (!backends.length) throw new Error("Choose at least one backend.");
    const response = await request("/api/compare", { body: { message, backends } });
    const race = { ...sourceOf(response), backends, message: message.slice(0, 10_000) };
    sessionStorage.setItem("race", JSON.stringify(race));
    this.#follow(race, response);
  }

  async #follow(race, response) {
    const lanes = new Map(race.backends.map((name) => [name, new Lane(name)]));
    this.#show(race, [...lanes.values()]);
    this.composer.busy = true;
    try {
      for await (const event of follow(race, new AbortController().signal, response)) lanes.get(event.backend).show(event);
      announce("The comparison has ended.");
    } catch ({ status, message }) {
      if (status === 410 && !response) this.#show(null, []); // Saved before the server restarted.
      for (const lane of lanes.values()) if (!lane.finished) lane.show({ type: "error", message });
    }
    this.composer.busy = false;
  }

  #show(race, lanes) {
    this.#race = race;
    if (!race) sessionStorage.removeItem("race");
    $("#compare-welcome").hidden = Boolean(race);
    Object.assign($("#compare-prompt"), { textContent: race?.message, hidden: !race });
    $("#lanes").replaceChildren(...lanes.map(({ element }) => element));
  }
}
