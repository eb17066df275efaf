// Starts a built-in bench, and shows the progress of the one that is running.

import { api, follow, interrupt, isOutcome, startJob } from "./api.js";
import { announce, count, el, number } from "./dom.js";
import { attempt, field, problemLine, redraw, select } from "./listing.js";
import { wasShutDown } from "./transcript.js";

const ID = "babi:bench";
const SUITES = [
  ["", "coding and behaviour"],
  ["coding", "coding: tasks with tests"],
  ["behaviour", "behaviour: probes of each layer"],
  ["faults", "faults: providers that misbehave"],
];

export class Bench {
  /** The one that is followed: its `feed`, whether it `wasRunning`, the `run`'s name, and its `outcome`. */
  #bench = null;
  /** The one that this tab started, whose report opens unless the user has gone elsewhere. */
  #started = {};
  #runs = [];
  #starter = el("details", {}, el("summary", {}, "Run a bench"));
  #problem = problemLine();
  #bar = el("progress", { "aria-label": "Trials done" });
  #figures = el("span.muted");
  #stop = el("button", {}, "Stop");
  #progress = el("div.progress", { role: "group", "aria-label": "The running bench", hidden: true }, this.#bar, this.#stop, this.#figures);
  #ending = el("div");
  element = el("div.bench", {}, this.#starter, this.#progress, this.#ending, this.#problem);

  /** `link(name)` is the address of a run's report. */
  constructor({ link, onChange }) {
    Object.assign(this, { link, onChange });
    this.#stop.onclick = () => attempt(this.#stop, this.#problem, () => interrupt(ID).catch(unlessEnded));
  }

  unfold() {
    this.#starter.open = true;
  }

  update({ runs, bench_feed: feed, bench_running: wasRunning }, signal) {
    this.#runs = runs;
    this.about ??= api("/api/about").then(
      (about) => this.#starter.append(this.#form(about)),
      () => (this.about = null),
    );
    if (feed && feed !== this.#bench?.feed) this.#bench = { feed, wasRunning };
    if (this.#bench && !this.#bench.outcome && !this.#bench.isFollowed) this.#follow(this.#bench, signal);
    this.#draw();
  }

  #form({ backends, model, demo }) {
    const suite = select("suite", SUITES);
    const live = model && !demo ? [["live", `${model} (spends your key)`]] : [];
    const models = select("model", [["", "Scripted (free, no key)"], ...live]);
    const backend = select("backend", [["", "All"], ...backends.map((name) => [name, name])]);
    const limit = el("input", { type: "number", min: 1, max: 100_000, placeholder: "All" });
    const start = el("button.primary", {}, "Start");
    const fit = () => {
      models.disabled = suite.value !== "coding";
      if (models.disabled) models.value = "";
      start.textContent = models.value ? `Start on ${model}` : "Start";
    };
    const submit = (event) => {
      event.preventDefault();
      const body = { suite: suite.value || null, backend: backend.value || null, limit: limit.valueAsNumber || null, live: Boolean(models.value) };
      attempt(start, this.#problem, async () => {
        const { feed } = await startJob("/api/runs", body).finally(this.onChange);
        this.#bench = { feed, wasRunning: true };
        this.#started = { feed, at: location.hash };
        this.#starter.open = false;
        models.value = ""; // A key is spent only when it is chosen again.
        fit();
        this.#draw();
      });
    };
    fit();
    const notes = [live.length && "Only coding runs on your own model.", demo && "In the demo, the run is deleted on exit."];
    const fields = [field("Suite", suite), field("Model", models), field("Backend", backend), field("First tasks only", limit)];
    return el("form", { onsubmit: submit, onchange: fit }, fields, el("p.muted", {}, notes), start);
  }

  async #follow(bench, signal) {
    bench.isFollowed = true;
    try {
      for await (const event of follow({ id: ID, feed: bench.feed }, signal)) {
        if (event.type === "bench_start") bench.run = event.run;
        if (isOutcome(event)) bench.outcome = event;
      }
    } catch (error) {
      if (error.status === 410 && bench === this.#bench) this.#bench = null;
    }
    bench.isFollowed = false;
    if (!bench.outcome) return;
    if (bench.wasRunning) announce(said(bench.outcome));
    const isAwaited = this.#started.feed === bench.feed && this.#started.at === location.hash;
    if (isAwaited && bench.outcome.type === "done") location.hash = this.link(bench.run);
    this.onChange();
  }

  #draw() {
    const { run: name, outcome, wasRunning } = this.#bench ?? {};
    const run = this.#runs.find((each) => each.name === name);
    const isRunning = Boolean(wasRunning && !outcome);
    this.#starter.hidden = isRunning;
    this.#progress.hidden = !isRunning;
    redraw(this.#ending, outcome ? [{ outcome, href: run && this.link(name) }] : [], ending);
    if (run) {
      const done = [run.tasks, run.probes].flatMap(Object.values).reduce((sum, each) => sum + each);
      Object.assign(this.#bar, { max: run.trial_count, value: done });
      this.#figures.textContent = `${number(done)} of ${count(run.trial_count, "trial")}`;
    } else {
      this.#bar.removeAttribute("value");
      this.#figures.textContent = "Starting the contestants…";
    }
  }
}

function said({ type, code, message }) {
  if (type === "done") return "The last bench finished.";
  if (code === "lost" || wasShutDown({ code, message })) return "The last bench stopped, because its server did.";
  return code === "interrupted" ? "The last bench was stopped." : `The last bench failed. ${message}`;
}

function ending({ outcome, href }) {
  const isFailure = outcome.type !== "done" && outcome.code !== "interrupted";
  return el(isFailure ? "p.problem" : "p", {}, said(outcome), " ", href && el("a", { href }, "Open the report"));
}

function unlessEnded(error) {
  if (error.status !== 404) throw error;
}
