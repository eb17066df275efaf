// One session as the server streams it, whoever started its turns. The page adds nothing of its own.

import { api, followSession, isOutcome, ownEvent, sessionPath, startJob } from "./api.js";
import { Changes } from "./changes.js";
import { ignoreEarlyClicks } from "./clicks.js";
import { $, announce, count, el } from "./dom.js";
import { filesMayHaveChanged } from "./files.js";
import { refreshSessions } from "./sessions.js";
import { Turn } from "./turn.js";

const RECENT_TURNS = 50;
const EARLIER_TURNS = 100;
const DELETED = "This session has been deleted. To continue, start a new one.";

export class Conversation {
  element = el("div");
  #leaving = new AbortController();
  #turns = new Map();
  #changes = new Map();
  #last = null;
  #turnCount = 0;
  #awaited = 0; // The number of a turn that has been started, and may not have arrived yet.
  #oldTurns; // How many had ended when the session was opened. Their events are no news.
  #isDeleted = false;
  #isRunning = false;
  #plan = null; // The id of the last approval of one.
  #retry = null;
  #changesAsked = 0;
  #changesTimer;

  constructor(id, { composer, toEnd, isNew }) {
    Object.assign(this, { id, composer, toEnd });
    if (isNew) this.#oldTurns = 0;
    if (id) this.#awaited = 1;
    showTodos([]);
    this.#showControls();
    if (!id) return;
    this.#follow();
    addEventListener("reconnected", () => this.#refreshChangesSoon(), { signal: this.#leaving.signal });
  }

  leave() {
    this.#leaving.abort();
  }

  /** Starts a turn, whose events come with the session's. Returns the session's id. */
  async start(path, body) {
    if (this.#isDeleted) throw new Error(DELETED);
    const before = this.#turnCount;
    const { id } = await startJob(path, { ...body, backend: $("#backend").value }).catch((error) => {
      throw error.status === 410 ? new Error(DELETED) : error;
    });
    this.#awaited = before + 1;
    this.#showControls();
    this.toEnd();
    return id;
  }

  async #follow() {
    const { signal } = this.#leaving;
    try {
      let turn;
      for await (const event of followSession(this.id, RECENT_TURNS, signal)) {
        if (event.type === "session") this.#showState(event);
        else if (event.type === "turn") turn = this.#begin(event);
        else this.#showEvent(turn, event);
      }
      this.#end(DELETED, true);
    } catch ({ status, message }) {
      if (signal.aborted) return;
      if (status === 404) this.#end(this.#last ? DELETED : message, true);
      else this.#end(`${message} Reload to see what was saved.`, false);
    }
  }

  #end(message, isDeleted) {
    this.#isDeleted = isDeleted;
    this.leave();
    this.#retry?.remove();
    this.element.append(el("p.problem.failure", { role: "alert" }, message, " ", el("a", { href: "#chat" }, "New session")));
    this.composer.busy = $("#plan").disabled = false;
    this.toEnd();
    refreshSessions();
  }

  #showState({ turn_count: turns, running, planning, todos }) {
    this.#oldTurns ??= running ? turns - 1 : turns;
    this.#turnCount = turns;
    this.#isRunning = running;
    $("#plan").checked = planning;
    showTodos(todos);
    this.#showControls();
  }

  #begin(head) {
    const known = this.#turns.get(head.number);
    known?.rewind();
    if (known) return known;
    if (!this.#last && head.number > 1) this.#offerEarlier(head.number);
    this.#retry?.remove();
    this.#last = this.#newTurn(head);
    this.element.append(this.#last.element);
    this.#showControls();
    if (head.number === this.#oldTurns) this.toEnd();
    if (head.number > this.#oldTurns) refreshSessions();
    return this.#last;
  }

  #newTurn(head) {
    const answer = (approval, body) => api(`${sessionPath(this.id)}/approvals/${approval}`, { body }).then(() => this.composer.focus());
    const turn = new Turn(head, { answer, owner: this.id });
    this.#turns.set(head.number, turn);
    return turn;
  }

  #showEvent(turn, event) {
    const isLast = turn.head.number === this.#turnCount;
    if (!turn.show(event)) return;
    if (isOutcome(event) || event.from_babi) this.#refreshChangesSoon();
    if (isOutcome(event)) this.#showControls();
    if (event.type === "error" && isLast) this.#offerRetry(turn);
    if (event.from_babi && isLast) filesMayHaveChanged({});
    if (turn.head.number > this.#oldTurns) this.#tellOf(event, isLast && this.#isRunning);
  }

  #tellOf(event, isLive) {
    if (event.type === "todos") showTodos(event.todos);
    if (event.type === "approval_request") {
      announce("Babi needs your approval.");
      this.toEnd();
    }
    // The session's state comes only between turns, and an approved plan ends plan mode in one.
    if (event.type === "approval_request" && event.kind === "plan") this.#plan = event.id;
    const isApproved = event.type === "approval_answer" && event.id === this.#plan && event.answer.decision !== "no";
    if (isApproved && isLive) $("#plan").checked = false;
    if (isOutcome(event)) {
      announce(event.message ?? event.text.slice(0, 2000));
      refreshSessions();
    }
    const own = ownEvent(event);
    if (own.type === "tool_result") filesMayHaveChanged(own.display);
  }

  #showControls() {
    if (this.#leaving.signal.aborted) return;
    const isBehind = (this.#last?.head.number ?? 0) < Math.max(this.#awaited, this.#turnCount);
    this.composer.busy = $("#plan").disabled = Boolean(this.id) && (isBehind || !this.#last.outcome);
  }

  #offerRetry(turn) {
    const label = ["interrupted", "step_limit"].includes(turn.outcome.code) ? "Continue" : "Try again";
    const button = ignoreEarlyClicks(el("button.retry", {}, label));
    button.onclick = () => {
      button.disabled = true;
      this.composer.focus();
      return this.start(`${sessionPath(this.id)}/retry`).catch((error) => {
        button.disabled = false;
        throw error;
      });
    };
    this.#retry?.remove();
    turn.append((this.#retry = button));
  }

  #offerEarlier(before) {
    const button = el("button", {}, `Show earlier turns (${count(before - 1, "more turn")})`);
    button.onclick = async () => {
      button.disabled = true;
      const query = { before, limit: EARLIER_TURNS };
      const { turns } = await api(`${sessionPath(this.id)}/turns`, { query }).finally(() => (button.disabled = false));
      const shown = turns.map(({ events, ...head }) => {
        const turn = this.#newTurn(head);
        for (const event of events) turn.show(event);
        return turn.element;
      });
      button.replaceWith(...shown);
      if (turns[0].number > 1) this.#offerEarlier(turns[0].number);
      this.#turns.get(before).element.scrollIntoView();
      this.#refreshChangesSoon();
    };
    this.element.prepend(button);
  }

  /** One request for all the turns that arrive together. */
  #refreshChangesSoon() {
    clearTimeout(this.#changesTimer);
    this.#changesTimer = setTimeout(() => this.#refreshChanges(), 50);
  }

  async #refreshChanges() {
    const asked = ++this.#changesAsked;
    const { turns } = await api(`${sessionPath(this.id)}/changes`, { signal: this.#leaving.signal });
    if (asked !== this.#changesAsked) return;
    const byPlace = new Map(turns.map((changed) => [changed.turn, changed]));
    const onChange = () => (filesMayHaveChanged({}), this.#refreshChanges());
    for (const turn of this.#turns.values()) {
      const { place } = turn.head;
      if (!byPlace.has(place)) continue;
      if (!this.#changes.has(place)) {
        this.#changes.set(place, new Changes(this.id, place, onChange));
        turn.append(this.#changes.get(place).element);
      }
      this.#changes.get(place).show(byPlace.get(place));
    }
  }
}

function showTodos(todos) {
  const finished = todos.filter(({ status }) => status === "completed").length;
  const box = $("#todos");
  box.hidden = !todos.length;
  box.open = finished < todos.length;
  $("summary", box).textContent = `${finished} of ${count(todos.length, "todo")} done`;
  $("ul", box).replaceChildren(...todos.map(({ content, status }) => el("li", { class: status }, content)));
}
