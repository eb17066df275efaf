// One run of a workflow. The stored run gives the states, and its stream gives the steps' work.

import { api, follow, interrupt, request, sessionPath, sourceOf, startJob } from "./api.js";
import { Approval } from "./approval.js";
import { announce, el } from "./dom.js";
import { StepPanel, Work, spent } from "./flowstep.js";
import { Graph } from "./graph.js";
import { Poller, attempt, date, fileName, problemLine, redraw, select } from "./listing.js";
import { wasShutDown } from "./transcript.js";

/** The store has a step's state this long after its event. */
const STORED_MILLISECONDS = 150;

/** A word and its tone. */
export function runState({ running, ending, approvals }) {
  if (running) return approvals?.length ? ["needs approval", "warn"] : ["running", "busy"];
  const known = { done: ["done", "good"], interrupted: ["stopped", "warn"], approval_needed: ["needs approval", "warn"] };
  return ending ? (known[ending.code] ?? ["failed", "bad"]) : ["ending unknown", "warn"];
}

export function backendChoice({ backends, backend }) {
  const choice = select("backend", backends.map((name) => [name, name]), backend);
  choice.ariaLabel = choice.title = "Backend, for steps that name none";
  return choice;
}

export class FlowRun {
  #view = null;
  #work = new Work();
  #stream = {};
  #graph = null;
  #cards = new Map();
  #head = el("div");
  #stop = el("button", {}, "Stop");
  #resume = el("button.primary", {}, "Resume");
  #delete = el("button", {}, "Delete");
  #problem = problemLine();
  #approvals = el("div.approvals");
  #picture = el("div.picture-of-steps");
  #step = new StepPanel();

  constructor(id, picked, { about, link, onChange }) {
    Object.assign(this, { id, picked, link, onChange, backend: backendChoice(about) });
    this.path = `/api/flows/runs/${encodeURIComponent(id)}`;
    const actions = el("div.actions", {}, this.#stop, this.backend, this.#resume, this.#delete);
    const top = el("header", {}, this.#head, actions, this.#problem);
    this.body = el("div.flow-run", { hidden: true }, top, this.#approvals, this.#picture, this.#step.element);
    const trouble = problemLine();
    this.element = el("div", {}, trouble, this.body);
    this.poller = new Poller(this.element, (signal) => this.#refresh(signal), (error) => {
      trouble.show(error);
      if (error?.status === 404) this.body.hidden = true;
    });
    this.#act(this.#stop, () => interrupt(id));
    this.#act(this.#resume, () => startJob("/api/flows/stream", { run_id: id, backend: this.backend.value }));
    this.#act(this.#delete, async () => {
      if (!confirm("Delete this run, with its steps' sessions?")) return;
      await api(this.path, { method: "DELETE" });
      location.hash = "#flows";
    });
    // What is being read must not give way to the next step.
    this.#step.element.onpointerdown = () => (this.picked ??= this.#step.name);
  }

  open() {
    this.poller.wake();
  }

  close() {
    this.poller.close();
    this.#dropCards([]);
  }

  #act(button, work) {
    button.onclick = () => attempt(button, this.#problem, () => work().finally(() => this.poller.wake()));
  }

  async #refresh(signal) {
    const view = await api(this.path, { signal });
    if (this.#view && runState(view)[0] !== runState(this.#view)[0]) {
      announce(`Workflow: ${runState(view)[0]}.`);
      this.onChange();
    }
    this.#view = view;
    this.#draw();
    const moment = view.running || view.ending?.time;
    if (!this.#stream.isOpen && this.#stream.readAt !== moment) this.#follow(moment, signal);
    return view.running ? 1000 : 3000;
  }

  /** Reads the events of the latest try, unless they have been read. */
  async #follow(moment, signal) {
    const stream = Object.assign(this.#stream, { isOpen: true });
    try {
      const response = await request(`${sessionPath(this.id)}/events`, { signal });
      const source = sourceOf(response);
      const isNew = source.feed && source.feed !== stream.feed;
      if (isNew) {
        this.#work = new Work();
        for await (const event of follow(source, signal, response)) this.#take(event);
      } else response.body?.cancel();
      // Another try may have begun while this one was read.
      Object.assign(stream, { feed: source.feed, readAt: isNew ? null : moment });
    } catch {
      // The next refresh tries again, and tells of an outage.
    }
    stream.isOpen = false;
  }

  #take(event) {
    if (this.#work.add(event)) this.poller.wake(STORED_MILLISECONDS);
    this.#step.catchUp();
  }

  #draw() {
    const { steps, running, ending, approvals, path, input, created } = this.#view;
    this.body.hidden = false;
    redraw(this.#head, [{ running, ending, approvals, path, input, created }], heading);
    this.#stop.hidden = !running;
    this.#delete.hidden = running;
    this.#resume.hidden = this.backend.hidden = running || ending?.code === "done";

    const askers = approvals.map((asked) => (asked.kind === "step" ? asked.name : this.#work.askers.get(asked.id)));
    redraw(this.#approvals, approvals, (asked) => this.#approval(asked));
    this.#dropCards(approvals);
    askers.forEach((name, place) => (this.#approvals.children[place].firstChild.textContent = approvals[place].kind === "tool" && name ? `In the step ${name}` : ""));

    const shape = steps.map(({ status, output, ...info }) => info);
    redraw(this.#picture, [shape], () => (this.#graph = new Graph(shape, (name) => this.#pick(name))).element);
    const step = steps.find(({ name }) => name === this.picked) ?? mostTelling(this.#view);
    this.#graph.show(steps, running, step?.name, new Set(askers));
    if (step) this.#step.show(step, running, this.#work);
  }

  #approval(asked) {
    const path = `${sessionPath(this.id)}/approvals/${encodeURIComponent(asked.id)}`;
    const send = (body) => api(path, { body }).finally(() => this.poller.wake());
    const approval = new Approval(asked, send, this.id);
    this.#cards.set(asked.id, approval);
    return el("div", {}, el("p.muted"), approval.element);
  }

  /** A card listens to the window until it is settled. */
  #dropCards(waiting) {
    for (const [id, card] of this.#cards) {
      if (waiting.some((asked) => asked.id === id)) continue;
      card.settle(null);
      this.#cards.delete(id);
    }
  }

  #pick(name) {
    this.picked = name;
    history.replaceState(null, "", this.link(this.id, name));
    this.#draw();
    this.#step.element.firstChild.scrollIntoView({ block: "nearest" });
  }
}

/** The step to show until the user picks one. */
function mostTelling({ steps, ending }) {
  const lastDone = steps.findLast((step) => step.output !== null) ?? steps[0];
  if (ending?.code === "done") return steps.find((step) => step.is_output) ?? lastDone;
  const inState = (state) => steps.find((step) => step.status.state === state && step.kind !== "flow" && !(state === "failed" && step.fallback));
  return ["running", "retrying", "waiting", "failed", "interrupted"].map(inState).find(Boolean) ?? lastDone;
}

function heading(run) {
  const { path, input, created, running } = run;
  const [[word, tone], ending] = [runState(run), !running && run.ending];
  const lastTry = ending?.steps && ` · ${spent(ending.steps, ending.usage)} in the last try`;
  return el(
    "div",
    {},
    el("h1", { title: path }, fileName(path), " ", el("span.result", { "data-tone": tone }, word)),
    el("p.muted", {}, date(created), lastTry),
    input && el("pre.input", { tabindex: 0, "aria-label": "Input" }, input),
    tone === "bad" && el("p.problem.failure", { tabindex: 0 }, ending.message),
    ending && wasShutDown(ending) && el("p.muted", {}, ending.message),
  );
}
