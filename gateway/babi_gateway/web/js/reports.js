// The reports view: saved bench runs, and a report in a frame that runs no script.

import { api, url } from "./api.js";
import { Bench } from "./bench.js";
import { count, el, number } from "./dom.js";
import { Poller, date, fileName, linksTo, problemLine, redraw, sidePanel } from "./listing.js";

const PAGE = 100;

let view;

/** `rest` is a run's name, or `OLD/NEW`. */
export function openReports(section, rest) {
  view ??= new Reports(section);
  view.open(rest.split("/").filter(Boolean).map(decodeURIComponent));
}

const link = linksTo("reports");

class Reports {
  #rows = null;
  #asked = [];
  #latest = null;
  #picked = [];
  #limit = PAGE;
  #filter = el("input", { type: "search", placeholder: "Suite, model, result or date", "aria-label": "Filter the runs" });
  #hint = el("p.muted", { role: "status" });
  #list = el("ul.items", { id: "runs", "aria-label": "Runs" });
  #more = el("button.more", { hidden: true }, "Show more");
  #main = el("div.main");

  constructor(section) {
    const problem = problemLine();
    this.poller = new Poller(section, (signal) => this.#refresh(signal), problem.show);
    this.bench = new Bench({ link, onChange: () => this.poller.wake() });
    this.side = sidePanel("Runs", this.bench.element, problem, this.#filter, this.#hint, this.#list, this.#more);
    const showUpTo = (limit) => {
      this.#limit = limit;
      this.#draw();
    };
    this.#filter.oninput = () => showUpTo(PAGE);
    this.#more.onclick = () => showUpTo(this.#limit + PAGE);
    this.#list.onchange = ({ target }) => this.#pick(target.value, target.checked);
    section.replaceChildren(this.side, this.#main);
  }

  open(names) {
    this.#asked = names.slice(0, 2);
    this.#latest = null;
    if (names.length > 1 || this.#picked.length > 1) this.#picked = names.length > 1 ? this.#asked : [];
    this.side.fold(names.length > 0);
    this.#draw();
    this.poller.wake();
  }

  async #refresh(signal) {
    const listed = await api("/api/runs", { signal });
    const { runs, damaged, problems } = listed;
    if (!this.#rows && !runs.length) this.bench.unfold();
    this.#rows = [...runs.map(describe), ...damaged.map((name, place) => describeDamaged(name, problems[place]))];
    this.bench.update(listed, signal);
    this.#draw();
    return listed.bench_running || runs.some((run) => run.running) ? 1000 : 4000;
  }

  #pick(name, isPicked) {
    const others = this.#picked.filter((other) => other !== name);
    this.#picked = isPicked ? [...others.slice(0, 1), name] : others;
    const oldestFirst = this.#rows.map((row) => row.name).filter((each) => this.#picked.includes(each)).reverse();
    if (oldestFirst.length > 1 || this.#asked.length > 1) location.hash = link(...oldestFirst);
    this.#draw();
  }

  #draw() {
    if (!this.#rows) return;
    // Chosen once, so that a run which ends meanwhile does not replace what is being read.
    this.#latest ??= this.#rows.find((row) => !row.running)?.name;
    const names = this.#asked.length ? this.#asked : [this.#latest].filter(Boolean);
    const words = this.#filter.value.toLowerCase().split(/\s+/);
    const found = this.#rows.filter((row) => words.every((word) => row.text.includes(word)));
    redraw(this.#list, found.slice(0, this.#limit), listItem);
    for (const [box, anchor] of Array.from(this.#list.children, (item) => item.children)) {
      box.checked = this.#picked.includes(box.value);
      anchor.ariaCurrent = names.includes(box.value) ? "page" : null;
    }
    this.#more.hidden = found.length <= this.#limit;
    this.#filter.hidden = this.#hint.hidden = !this.#rows.length;
    const size = found.length < this.#rows.length ? `${number(found.length)} of ` : "";
    const advice = ["Tick two to see what changed.", "Tick one more.", ""][this.#picked.length];
    const hint = `${size}${count(this.#rows.length, "run")}. ${advice}`;
    if (this.#hint.textContent !== hint) this.#hint.textContent = hint;
    // The states are in the key, so that the report is loaded again when a run ends.
    const states = names.map((name) => this.#rows.find((row) => row.name === name)?.state);
    redraw(this.#main, [{ names, states }], report);
  }
}

function describe(run) {
  const { tasks, probes } = run;
  const [scored, errors] = [tasks.passed + tasks.failed, tasks.error + probes.error];
  const state = run.running ? "running" : run.stopped ? "stopped early" : "";
  const result = [
    state && [state, run.running ? "busy" : "warn"],
    scored && [`${number(tasks.passed)}/${number(scored)} passed`, tasks.failed ? "" : "good"],
    tasks.failed && [`${number(tasks.failed)} failed`, "bad"],
    probes.failed ? [`${count(probes.failed, "probe")} failed`, "bad"] : probes.passed && ["probes passed", "good"],
    errors && [count(errors, "error"), "warn"],
  ].filter(Boolean);
  const models = run.model_kind === "scripted" ? "scripted" : run.models.join(", ");
  return withText({
    name: run.name,
    title: run.suites.map(fileName).join(", "),
    about: `${date(run.created)} · ${run.model_kind === "replay" ? "replay of " : ""}${models}`,
    result: result.length ? result : [["no result", "warn"]],
    tip: [...run.suites, run.contestants.join(", "), run.created, !run.running && run.stopped].filter(Boolean).join("\n"),
    running: run.running,
    state,
  });
}

const describeDamaged = (name, problem) => withText({ name, title: name, result: [["damaged", "bad"]], tip: problem, state: "damaged" });

const withText = (row) => ({ ...row, text: [row.name, row.about, ...row.result.map(([part]) => part), row.tip].join(" ").toLowerCase() });

function listItem({ name, title, about, result, tip, state }) {
  const box = el("input", { type: "checkbox", value: name, "aria-label": `Compare ${name}`, disabled: state === "damaged" });
  const parts = result.flatMap(([part, tone], place) => [place && " · ", el("span.result", { "data-tone": tone }, part)]);
  const lines = [el("b", {}, title), about && el("span.muted", {}, about), el("span.muted", {}, parts)];
  return el("li", {}, box, el("a", { href: link(name), title: tip }, lines, name !== title && el("span.muted.clip", {}, name)));
}

function report({ names }) {
  if (!names.length) {
    const advice = ["Run a bench here, or ", el("code", {}, "babi bench"), " in a terminal. Neither needs a key."];
    return el("div.welcome.measure", {}, el("h1", {}, "No reports yet"), el("p", {}, advice));
  }
  const [name, old] = names.toReversed();
  const src = url(`/api/runs/${encodeURIComponent(name)}/report`, old ? { old } : {});
  const named = (each) => el("a", { href: link(each) }, each);
  const bar = old && el("p.bar", {}, el("span", {}, "What changed from ", named(old), " to ", named(name)), el("a", { href: link(name, old) }, "Swap"));
  // A new frame each time, since navigating one would add a step to the back button.
  return el("div.framed", {}, bar, el("iframe", { id: "report", title: "Report", sandbox: "", src }));
}
