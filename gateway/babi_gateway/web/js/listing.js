// What the reports and workflows views share: a list beside an item, kept up to date.

import { el } from "./dom.js";

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** From an ISO text or seconds. A text that is no date is shown as it is. */
export function date(value) {
  const time = new Date(typeof value === "number" ? value * 1000 : value);
  return Number.isNaN(time.getTime()) ? value : DATE.format(time);
}

export const fileName = (path) => path.split("/").findLast(Boolean) ?? path;

/** Makes the addresses of a view's items. */
export const linksTo = (view) => (...parts) => `#${view}/${parts.map(encodeURIComponent).join("/")}`;

export const field = (label, control) => el("label.field", {}, el("span.muted", {}, label), control);

/** Each choice is `[value, label]`. */
export const select = (name, choices, chosen) =>
  el("select", { name }, choices.map(([value, label]) => el("option", { value, selected: value === chosen }, label)));

/** The list's panel. On a phone it folds, and a button shows it. */
export function sidePanel(title, ...children) {
  const toggle = el("button.fold", { "aria-expanded": "true" }, title);
  const panel = el("div.side", {}, toggle, el("div", {}, ...children));
  toggle.onclick = () => (toggle.ariaExpanded = toggle.ariaExpanded === "false");
  return Object.assign(panel, { fold: (isFolded) => (toggle.ariaExpanded = !isFolded) });
}

const shown = new WeakMap();

/** Gives `parent` a child for each item. Only those whose items differ are built, so focus stays. */
export function redraw(parent, items, build) {
  const [before, now] = [shown.get(parent), new Map()];
  for (const item of items) {
    const key = JSON.stringify(item);
    now.set(key, before?.get(key) ?? build(item));
  }
  shown.set(parent, now);
  for (const [key, child] of before ?? []) if (!now.has(key)) child.remove();
  let next = parent.firstChild;
  for (const child of now.values()) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/** Calls `refresh(signal)` again and again while `element` is in sight, one call at a time.
 *
 * `refresh` returns the milliseconds to wait. The signal aborts when the element goes out of sight.
 * `onProblem` gets each failure, and null after a success.
 */
export class Poller {
  #stop = null;
  #timer;
  #due = 0;
  #isBusy = false;

  constructor(element, refresh, onProblem) {
    const check = () => (document.hidden || !element.isConnected || element.closest("[hidden]") ? this.#pause() : this.wake());
    Object.assign(this, { refresh, onProblem });
    this.listening = new AbortController();
    for (const type of ["hashchange", "visibilitychange", "reconnected"]) addEventListener(type, check, this.listening);
  }

  /** Refreshes within `delay` milliseconds. */
  wake(delay = 0) {
    if (this.listening.signal.aborted) return;
    this.#stop ??= new AbortController();
    if (this.#due && this.#due <= performance.now() + delay) return;
    clearTimeout(this.#timer);
    this.#due = performance.now() + delay;
    this.#timer = setTimeout(() => this.#run(), delay);
  }

  close() {
    this.listening.abort();
    this.#pause();
  }

  #pause() {
    clearTimeout(this.#timer);
    this.#stop?.abort();
    [this.#stop, this.#due] = [null, 0];
  }

  async #run() {
    this.#due = 0;
    if (this.#isBusy) return this.wake(100);
    const { signal } = this.#stop;
    let delay = 3000;
    this.#isBusy = true;
    try {
      delay = await this.refresh(signal);
      this.onProblem(null);
    } catch (error) {
      if (!signal.aborted) this.onProblem(error);
    }
    this.#isBusy = false;
    if (!signal.aborted) this.wake(delay);
  }
}

/** A line that shows an error, or hides with null. */
export function problemLine() {
  const line = el("p.problem", { role: "alert", hidden: true });
  const show = (error) => {
    line.hidden = !error;
    if (error && line.textContent !== error.message) line.textContent = error.message;
  };
  return Object.assign(line, { show });
}

/** Does `work` with `control` disabled, and shows a failure in `problem`. */
export async function attempt(control, problem, work) {
  if (control.disabled) return;
  control.disabled = true;
  problem.show(null);
  try {
    await work();
  } catch (error) {
    problem.show(error);
  }
  control.disabled = false;
}
