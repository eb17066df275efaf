// Tool calls, with what they show: diffs, images and repositories.

import { url } from "./api.js";
import { $, count, duration, el, fillOnOpen, number } from "./dom.js";

const STATES = { success: "done", error: "failed", denied: "denied", interrupted: "interrupted" };
const SUBJECTS = ["command", "file_path", "pattern", "url", "query", "path", "skill_name", "prompt"];
const MAX_DIFF_LINES = 2000;
const LIVE_LINES = 12;

/** Spells out controls and the marks that reorder or hide text, so that what is read is what runs. */
export const visible = (text) =>
  text.replace(/[^\P{Cc}\n\t]|[\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]/gu, (mark) =>
    `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

export function card(title, subject, ...rest) {
  return el("details.card", {}, el("summary", {}, el("b", {}, title), el("code.clip", {}, subject), rest));
}

export class ToolCard {
  #state = el("span.state");
  #body = el("div.body");
  #printed = null; // The last complete lines of a command that still runs, and the unfinished one.
  #line = "";
  #unfoldedItself = false;

  /** `inWorkspace` is false in a comparison, whose files are in a copy that the page cannot open. */
  constructor({ name, arguments: given }, inWorkspace) {
    const subject = [...SUBJECTS.map((key) => given[key]), ...Object.values(given)].find((v) => typeof v === "string");
    this.name = name;
    this.given = given;
    this.inWorkspace = inWorkspace;
    this.element = card(name, visible(subject?.slice(0, 300) ?? ""), this.#state);
    this.waiting = false;
    this.element.append(this.#body);
    this.element.addEventListener("toggle", () => this.#fill());
    this.element.addEventListener("click", () => (this.#unfoldedItself = false));
  }

  set waiting(waiting) {
    this.element.dataset.state = this.#state.textContent = waiting ? "waiting" : "running";
  }

  showOutput({ text, line }) {
    if (!this.#printed && !this.element.open) this.element.open = this.#unfoldedItself = true;
    this.#printed = [...(this.#printed ?? []), ...text.split("\n").slice(0, -1)].slice(-LIVE_LINES);
    this.#line = line;
    if (this.element.open) this.#fill();
  }

  finish(result) {
    if (this.#unfoldedItself) this.element.open = false;
    const { state, seconds, display } = (this.result = result);
    this.element.dataset.state = state;
    this.#state.textContent = state === "success" && seconds ? `✓ ${duration(seconds)}` : STATES[state];
    if (display.diff) this.#state.before(diffCounts(display.diff));
    if (this.element.open) this.#fill();
    else this.element.open = Boolean(display.diff || display.repositories || (display.image && this.inWorkspace));
  }

  #fill() {
    const { display = {}, output = [...(this.#printed ?? []), this.#line].join("\n") } = this.result ?? {};
    const shown =
      (display.diff && diffView(display.diff)) ||
      (display.repositories?.length && el("div.repositories", {}, display.repositories.map(repository))) ||
      (display.image && this.inWorkspace && picture(display.image));
    const parts = shown ? [shown] : [el("pre.arguments", {}, describe(this.given)), output && el("pre", {}, output)];
    if (display.path && this.inWorkspace) {
      parts.push(el("div.actions", {}, el("button.quiet", { "data-path": display.path }, "Open the file")));
    }
    this.#body.replaceChildren(...parts.filter((part) => part?.hasChildNodes?.()));
  }
}

function describe(given) {
  const lines = Object.entries(given).map(([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`);
  return visible(lines.join("\n"));
}

/** The lines from the first hunk on, which leaves out the two that name the file. */
function diffLines(diff) {
  const lines = diff.replace(/\r?\n$/, "").split(/\r?\n/);
  return lines.slice(Math.max(lines.findIndex((line) => line.startsWith("@@")), 0));
}

/** A `complete` one has the file's name, and every line. */
export function diffView(diff, { complete = false } = {}) {
  const kinds = { "+": ".added", "-": ".removed", "@": ".hunk" };
  const lines = diffLines(diff);
  const rows = (complete ? lines : lines.slice(0, MAX_DIFF_LINES)).map((line) => el(`span${kinds[line[0]] ?? ""}`, {}, visible(line) || " "));
  if (lines.length > rows.length) rows.push(el("span.hunk", {}, `… ${number(lines.length - rows.length)} more lines`));
  const name = complete && /^\+\+\+ b\/(.*)/m.exec(diff)?.[1];
  return el("pre.diff", {}, name && el("span.name", {}, visible(name)), rows);
}

function diffCounts(diff) {
  const lines = diffLines(diff);
  const signed = (sign) => `${sign}${lines.filter((line) => line[0] === sign).length}`;
  return el("span.counts", {}, el("ins", {}, signed("+")), " ", el("del", {}, signed("-")));
}

export function changeCard({ path, change, diff, note }) {
  const element = card(change, visible(path), diff && diffCounts(diff));
  const body = () => el("div.body", {}, (note || !diff) && el("pre", {}, note || "No diff to show."), diff && diffView(diff));
  return fillOnOpen(element, () => element.append(body()));
}

function repository({ name, url: address, description, stars, forks, language }) {
  const href = /^https?:\/\//i.test(address) && address;
  const facts = [language, `★ ${number(stars ?? 0)}`, forks && count(forks, "fork")];
  return el(
    "div.repository",
    {},
    el("a", { href, target: "_blank", rel: "noreferrer" }, name),
    el("p", {}, description),
    el("span.muted", {}, facts.filter(Boolean).join(" · ")),
  );
}

/** An image, by default the workspace's at this path, which opens in the lightbox. */
export function picture(path, src = url("/api/workspace/image", { path, at: Date.now() })) {
  const enlarge = () => {
    Object.assign($("#lightbox img"), { src, alt: path });
    $("#lightbox").showModal();
  };
  return el("button.picture", { onclick: enlarge, title: "Enlarge" }, el("img", { src, alt: path }));
}
