// Turns a stream of events into what the reader sees.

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

  /** `answer(id, answer)` sends an approval. A `bare` transcript shows no prompt and no usage. */
  constructor({ answer, bare = false, inWorkspace = true } = {}) {
    this.options = { answer, bare, inWorkspace };
  }

  show(event) {
    switch (event.type) {
      case "turn_start":
        this.#turn = event;
        this.element.classList.add("working");
        if (!this.options.bare) this.#add(el("div.user", {}, event.prompt));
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
        this.#closeReply();
        break;
      case "retry":
        this.#reply.reasoning?.remove();
        this.#reply.text?.element.remove();
        this.#reply = {};
        this.#add(el("p.note", {}, retryNote(event)));
        break;
      case "notice":
        this.#add(el("p.note", {}, event.message));
        break;
      case "tool_call":
        this.#tools.set(event.id, new ToolCard(event, this.options.inWorkspace));
        this.#add(this.#tools.get(event.id).element);
        break;
      case "tool_result":
        this.#tools.get(event.id)?.finish(event);
        this.#tools.delete(event.id);
        break;
      case "approval_request": {
        const approval = new Approval(event, (answer) => this.options.answer(event.id, answer));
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

  /** Stored messages, shown as the events that made them were. */
  showStored(messages) {
    let totals = null;
    const endTurn = () => totals && this.#end(totals);
    for (const message of messages) {
      const { role, content = "", usage } = message;
      if (role === "user") {
        endTurn();
        const { prompt = content, attachments = [] } = message.display ?? {};
        this.show({ type: "turn_start", prompt: [prompt, ...attachments.map((name) => `Attached: ${name}`)].join("\n") });
        totals = { steps: 0, usage: { input_tokens: 0, output_tokens: 0, cached_tokens: 0 } };
      } else if (role === "tool") {
        const { call_id: id, state, display = {} } = message;
        this.show({ type: "tool_result", id, state, output: content, display });
      } else {
        if (message.reasoning) this.#add(reasoning("Reasoning", message.reasoning));
        if (content) this.#add(Markdown.of(content));
        if (message.state === "interrupted") this.#add(el("p.note", {}, "This reply was interrupted."));
        for (const call of message.calls ?? []) {
          this.show({ ...call, type: "tool_call", arguments: JSON.parse(call.arguments) });
        }
        this.#turn = message;
        totals.steps += 1;
        for (const kind in totals.usage) totals.usage[kind] += usage?.[kind] ?? 0;
      }
    }
    endTurn();
  }

  showFailure({ code, message }) {
    this.#add(code === "interrupted" ? el("p.note", {}, "Stopped.") : el("p.problem.failure", {}, message));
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
    if (event.type === "done" || event.type === "error") {
      frame.dataset.state = event.type === "done" ? "success" : "error";
      state.textContent = event.type === "done" ? "done" : "failed";
    }
  }

  #end(outcome) {
    this.#closeReply();
    this.element.classList.remove("working");
    for (const approval of this.#approvals.values()) approval.settle(null);
    for (const tool of this.#tools.values()) tool.finish({ state: "interrupted", display: {} });
    for (const open of [this.#approvals, this.#tools, this.#workers]) open.clear();
    if (outcome.type === "error") this.showFailure(outcome);
    if (outcome.steps && !this.options.bare) this.#add(usageLine(this.#turn, outcome));
  }
}

function reasoning(title, text) {
  return el("details.reasoning", {}, el("summary", {}, title), el("div", {}, text));
}

function usageLine(turn, { model, steps, usage }) {
  const cached = usage.cached_tokens ? ` (${number(usage.cached_tokens)} cached)` : "";
  const tokens = `${number(usage.input_tokens)} tokens in${cached}, ${number(usage.output_tokens)} out`;
  return el("p.usage.muted", {}, [turn.backend, model || turn.model, count(steps, "step"), tokens].join(" · "));
}

function retryNote({ reason, model, wait_seconds: wait }) {
  if (!model) return reason;
  return `Trying again${wait >= 1 ? ` in ${Math.round(wait)} s` : ""}. ${reason}`;
}
