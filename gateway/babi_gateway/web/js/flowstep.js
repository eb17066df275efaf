// One step of a workflow's run: its state, its output and the work behind it.

import { api, ownEvent, sessionPath } from "./api.js";
import { visible } from "./cards.js";
import { count, el, number } from "./dom.js";
import { stateOf } from "./graph.js";
import { redraw } from "./listing.js";
import { Markdown } from "./markdown.js";
import { Transcript } from "./transcript.js";

let readings = 0;

/** The events of one try at a run, by step. */
export class Work {
  id = ++readings;
  events = new Map();
  /** The state that each step was last said to have. */
  states = new Map();
  /** The step that made each tool call's approval request. */
  askers = new Map();
  #unanswered = new Map();

  /** Returns whether the run must be drawn again. */
  add(event) {
    if (event.type === "flow_start") for (const name of event.steps) this.events.set(name, []);
    if (event.type === "flow_step") this.states.set(event.name, event.state);
    if (event.type === "error") this.#endUnfinished(event);
    if (event.type !== "worker") return true;
    const name = this.events.has(event.agent) ? event.agent : event.agent.replace(/\/[^/]*$/, ""); // A speaker.
    const own = ownEvent(event);
    // A request that waits is shown above the graph, so it joins the work only with its answer.
    if (own.type === "approval_request") {
      this.askers.set(own.id, name);
      this.#unanswered.set(own.id, event.event);
      return true;
    }
    const isAnswer = own.type === "approval_answer";
    if (isAnswer && this.#unanswered.has(own.id)) this.events.get(name).push(this.#unanswered.get(own.id));
    this.events.get(name).push(event.event);
    return isAnswer || this.events.get(name).length === 1;
  }

  /** If the run's process has died, its steps had no last event. */
  #endUnfinished(error) {
    for (const [name, state] of this.states) {
      if (state !== "running") continue;
      this.events.get(name).push(error);
      this.states.set(name, "interrupted");
    }
  }
}

export class StepPanel {
  name = null;
  #facts = el("div");
  #transcripts = el("div");
  #details = el("details", {}, el("summary.muted", {}, "Its work"), this.#transcripts);
  #live = null;
  element = el("section.step", { "aria-label": "Step" }, this.#facts, this.#details);

  show(step, isRunning, work) {
    const { name, status } = step;
    redraw(this.#facts, [{ step, isRunning: isRunning && status.state === "pending" }], facts);
    if (name !== this.name) this.#details.open = step.output === null;
    this.name = name;
    // A later try in a terminal has no stream, and a stream is not kept for long.
    const events = work.events.get(name);
    const isLive = events?.length && (isRunning || work.states.get(name) === status.state || !status.sessions.length);
    this.#details.hidden = !isLive && !status.sessions.length;
    redraw(this.#transcripts, [isLive ? [name, work.id] : status], () => {
      this.#live = isLive && { events, shown: 0, transcript: new Transcript({ inWorkspace: false }) };
      return isLive ? this.#live.transcript.element : storedWork(status);
    });
    this.catchUp();
  }

  /** Shows the events that have come since. */
  catchUp() {
    const live = this.#live;
    while (live && live.shown < live.events.length) live.transcript.show(live.events[live.shown++]);
  }
}

function storedWork({ sessions }) {
  const element = el("div");
  for (const id of sessions) {
    const transcript = new Transcript({ inWorkspace: false });
    element.append(transcript.element);
    api(`${sessionPath(id)}/turns`).then(
      ({ turns }) => turns.forEach(({ events }) => events.forEach((event) => transcript.show(event))),
      ({ message }) => transcript.element.append(el("p.problem", {}, message)),
    );
  }
  return element;
}

export function spent(calls, usage) {
  const tokens = usage.input_tokens + usage.output_tokens;
  return `${count(calls, "model call")}${tokens ? `, ${number(tokens)} tokens` : ""}`;
}

function facts({ step, isRunning }) {
  const { name, description, needs, when, until, fallback, status, output } = step;
  const { state, reason, answer, usage, model_calls: calls } = status;
  const rows = {
    Needs: needs.join(", "),
    "Only if": when,
    Until: until,
    "On failure": fallback,
    Spent: calls && spent(calls, usage),
    Approval: answer && (answer.decision === "no" ? `Refused. ${answer.reason}` : answer.edited ? "Approved with an edit." : "Approved."),
  };
  const known = Object.entries(rows).filter(([, value]) => value);
  return el(
    "div",
    {},
    el("h2", {}, name, " ", el("span.state", { "data-state": state }, stateOf(step, isRunning))),
    description && el("p", {}, description),
    el("dl", {}, known.flatMap(([term, value]) => [el("dt", {}, term), el("dd", {}, value)])),
    reason && el(state === "failed" ? "pre.problem.failure" : "pre.note", { tabindex: 0 }, state === "skipped" ? `Skipped: ${reason}` : reason),
    output !== null && [el("h3.muted", {}, step.is_output ? "The workflow's output" : "Output"), shownOutput(step)],
  );
}

function shownOutput({ kind, output }) {
  if (!output) return el("p.muted", {}, "None");
  const isData = kind === "command" || /^[[{]["[{]/.test(output);
  return el("div.output", {}, isData ? el("pre", { tabindex: 0 }, visible(output)) : Markdown.of(output));
}
