// One backend's column in a comparison.

import { isOutcome } from "./api.js";
import { changeCard } from "./cards.js";
import { duration, el, followEnd, number } from "./dom.js";
import { Transcript } from "./transcript.js";

/** The word for the code that a backend ended with. */
export const stateOf = (code) => ({ done: "done", interrupted: "stopped" })[code] ?? "failed";

export class Lane {
  #transcript = new Transcript({ bare: true, inWorkspace: false });
  #status = el("span.status");
  #figures = el("footer");

  constructor(backend) {
    const scroller = el("div.scroll", { tabindex: 0 }, this.#transcript.element);
    const title = el("h2", {}, el("span.dot"), backend, this.#status);
    this.element = el("section.lane", { "aria-label": backend }, title, scroller, this.#figures);
    // For a screen that shows one column at a time.
    const onclick = () => this.element.scrollIntoView({ inline: "center", block: "nearest" });
    this.shortcut = el("button", { onclick }, el("span.dot"), backend);
    this.#setState("preparing");
    followEnd(scroller, this.#transcript.element);
  }

  get finished() {
    return !["preparing", "working"].includes(this.element.dataset.state);
  }

  show(event) {
    this.#transcript.show(event);
    if (event.type === "turn_start") this.#setState("working");
    if (isOutcome(event)) this.#setState(stateOf(event.code ?? "done"));
    if (event.type === "comparison") this.#showFigures(event);
  }

  #setState(state) {
    this.element.dataset.state = this.shortcut.dataset.state = this.#status.textContent = state;
    this.shortcut.ariaLabel = `${this.element.ariaLabel}: ${state}`;
  }

  #showFigures({ seconds, first_token_seconds: first, usage, tool_calls: calls, changes }) {
    const figures = {
      Time: duration(seconds),
      "First token": first === null ? "none" : duration(first),
      "Tokens in": usage ? number(usage.input_tokens) : "unknown",
      Out: usage ? number(usage.output_tokens) : "unknown",
      "Tool calls": number(calls.length),
    };
    this.#figures.replaceChildren(
      el("dl", {}, Object.entries(figures).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)))),
      el("div", {}, changes.length ? changes.map(changeWithMode) : el("span.muted", {}, "No files changed")),
    );
  }
}

function changeWithMode(change) {
  const card = changeCard(change);
  if (change.new_mode) card.firstChild.append(el("span.counts", { title: "Its mode" }, `${change.old_mode} → ${change.new_mode}`));
  return card;
}
