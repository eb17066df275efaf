// Turns a stream of events into what the reader sees.

import { isOutcome } from "./api.js";
import { Approval } from "./approval.js";
import { card, ToolCard } from "./cards.js";
import { count, el, number } from "./dom.js";
import { Markdown } from "./markdown.js";

export class Transcript {
  element = el("div.transcript");
  #reply = {};
  #tools = new Map();
  #approvals = new Map();
  #workers = new Map();
  #turn = {};
  #retryWait = null;
  #isStarting = false; // A call before a turn's first step is one that a lost turn left open.

  /**
   * `answer(id, answer)` sends an approval to `owner`, a session or a workflow run. `prompt(text)`
   * makes the element that opens a turn. A `bare` transcript shows no prompt and no usage.
   */
  constructor({ answer, owner, prompt = (text) => userMessage(text, []), bare = false, inWorkspace = true } = {}) {
    this.options = { answer, owner, prompt, bare, inWorkspace };
  }

  show(event) {
    this.#retryWait?.abort();
    switch (event.type) {
      case "turn_start":
        this.#turn = event;
        this.#isStarting = true;
        this.element.classList.add("working");
        if (!this.options.bare) this.#add(this.options.prompt(event.prompt));
        break;
      case "user_message":
        if (event.from_babi) this.#add(toldTheModel(event.text));
        else this.#add(userMessage(event.text, event.attachments));
        break;
      case "reasoning":
        this.#reply.reasoning ??= this.#add(reasoning("Thinking…"));
        this.#reply.reasoning.lastChild.append(event.text);
        break;
      case "token":
        if (!this.#reply.text) this.#add((this.#reply.text = new Markdown()).element);
        this.#reply.text.append(event.text);
        break;
      case "step":
        this.#isStarting = false;
        this.#closeReply();
        break;
      case "retry":
        this.#reply.reasoning?.remove();
        this.#reply.text?.element.remove();
        this.#reply = {};
        this.#retryWait = new AbortController();
        this.#add(retryNote(event, this.#retryWait.signal));
        break;
      case "notice":
        this.#add(el("p.note", {}, event.message));
        break;
      case "tool_call":
        if (this.#isStarting) break; // A second card would read as a second run.
        this.#tools.set(event.id, new ToolCard(event, this.options.inWorkspace));
        this.#add(this.#tools.get(event.id).element);
        break;
      case "command_output":
        this.#tools.get(event.id)?.showOutput(event);
        break;
      case "tool_result":
        if (this.#isStarting) this.#add(toldTheModel(`${event.name}: ${event.output}`));
        this.#tools.get(event.id)?.finish(event);
        this.#tools.delete(event.id);
        break;
      case "approval_request": {
        const approval = new Approval(event, (answer) => this.options.answer(event.id, answer), this.options.owner);
        this.#approvals.set(event.id, approval);
        this.#add(approval.element);
        this.#markWaiting();
        break;
      }
      case "approval_answer":
        this.#approvals.get(event.id)?.settle(event.answer);
        this.#approvals.delete(event.id);
        this.#markWaiting();
        break;
      case "worker":
        this.#showWorker(event);
        break;
      case "done":
      case "error":
        this.#end(event);
    }
  }

  #add(element) {
    return this.element.appendChild(element);
  }

  #markWaiting() {
    const asking = [...this.#approvals.values()].map(({ request }) => request.name);
    for (const tool of this.#tools.values()) tool.waiting = asking.includes(tool.name);
  }

  #closeReply() {
    if (this.#reply.reasoning) this.#reply.reasoning.firstChild.textContent = "Reasoning";
    this.#reply.text?.finish();
    this.#reply = {};
  }

  #showWorker({ agent, session_id: id, event }) {
    if (!this.#workers.has(id)) {
      const transcript = new Transcript({ ...this.options, bare: true });
      const state = el("span.state", {}, "working");
      const frame = this.#add(card(agent, event.prompt?.slice(0, 300), state));
      frame.dataset.state = "running";
      frame.append(transcript.element);
      this.#workers.set(id, { transcript, frame, state });
    }
    const { transcript, frame, state } = this.#workers.get(id);
    transcript.show(event);
    if (isOutcome(event)) {
      frame.dataset.state = event.type === "done" ? "success" : event.code === "interrupted" ? "interrupted" : "error";
      state.textContent = { success: "done", interrupted: "stopped", error: "failed" }[frame.dataset.state];
      if (event.steps) transcript.element.append(usageLine(transcript.#turn, event));
      this.#workers.delete(id);
    }
  }

  #end(outcome) {
    this.#closeReply();
    this.element.classList.remove("working");
    for (const approval of this.#approvals.values()) approval.settle(null);
    for (const tool of this.#tools.values()) tool.finish({ state: "interrupted", display: {} });
    for (const id of this.#workers.keys()) this.#showWorker({ session_id: id, event: { type: "error", code: "interrupted" } });
    for (const open of [this.#approvals, this.#tools]) open.clear();
    if (outcome.code === "interrupted") this.#add(el("p.note", {}, "Stopped.", wasShutDown(outcome) && ` ${outcome.message}`));
    else if (outcome.type === "error") this.#add(el("p.problem.failure", {}, outcome.message));
    if (outcome.steps && !this.options.bare) this.#add(usageLine(this.#turn, outcome));
  }
}

/** A shutdown ends work with the same code as the Stop button. */
export const wasShutDown = ({ code, message }) => code === "interrupted" && message === "The server was shut down.";

const toldTheModel = (text) => el("p.aside", {}, el("b", {}, "Babi told the model: "), text);

function reasoning(title, text) {
  return el("details.reasoning", {}, el("summary", {}, title), el("div", {}, text));
}

function usageLine(turn, { model, steps, usage }) {
  const cached = usage.cached_tokens ? ` (${number(usage.cached_tokens)} cached)` : "";
  const isReported = usage.input_tokens + usage.output_tokens > 0;
  const tokens = isReported ? `${number(usage.input_tokens)} tokens in${cached}, ${number(usage.output_tokens)} out` : "tokens unknown";
  return el("p.usage.muted", {}, [turn.backend, model || turn.model, count(steps, "step"), tokens].join(" · "));
}

export function userMessage(text, attachments, pictures = []) {
  const names = attachments.length > 0 && el("div.muted", {}, `Attached: ${attachments.join(", ")}`);
  return el("div.user", {}, pictures.length > 0 && el("div.pictures", {}, pictures), text, names);
}

/** Counts its wait down until `signal` tells of the next event. */
function retryNote({ reason, model, wait_seconds: wait }, signal) {
  const note = el("p.note", {}, reason);
  if (!model) return note;
  const until = performance.now() + 1000 * wait;
  const draw = () => {
    // "Within", since after a reload some of the wait has passed already.
    const left = signal.aborted ? 0 : Math.ceil((until - performance.now()) / 1000);
    const past = wait >= 1 ? `Retry, with a wait of ${Math.round(wait)} s.` : "Retry.";
    note.textContent = `${left > 0 ? `Trying again within ${left} s.` : past} ${reason}`;
    if (left > 0) setTimeout(draw, 250);
  };
  signal.onabort = draw;
  draw();
  return note;
}
