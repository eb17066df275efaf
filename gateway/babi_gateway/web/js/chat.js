// The chat view: one session, its turn in progress and its todos.

import { api, follow, interrupt, request, sessionPath, sourceOf } from "./api.js";
import { Composer } from "./composer.js";
import { $, announce, count, el, followEnd } from "./dom.js";
import { filesMayHaveChanged } from "./files.js";
import { refreshSessions } from "./sessions.js";
import { Transcript } from "./transcript.js";

const RECENT_MESSAGES = 200;

export class Chat {
  id = undefined; // Null for a session that has not begun.
  #leaving = new AbortController();
  #toEnd = followEnd($("#chat-scroll"), $("#conversation"));

  constructor(about) {
    const stop = () => this.id && interrupt(this.id);
    this.composer = new Composer($("#chat-form"), { send: (text) => this.#send(text), stop });
    this.composer.suggest($("#welcome .suggestions"), about.suggestions);
    const picker = $("#backend");
    const remembered = sessionStorage.getItem("backend");
    picker.append(...about.backends.map((name) => el("option", {}, name)));
    picker.value = about.backends.includes(remembered) ? remembered : about.backend;
    picker.onchange = () => sessionStorage.setItem("backend", picker.value);
    $("#plan").onchange = ({ target }) =>
      this.id &&
      api(`${sessionPath(this.id)}/plan`, { method: "PUT", body: { planning: target.checked } }).catch((error) => {
        target.checked = !target.checked;
        throw error;
      });
    Object.assign($("#problem"), { textContent: about.problem, hidden: !about.problem });
  }

  async open(id) {
    this.composer.focus();
    if (id === this.id) return;
    this.#leaving.abort();
    const { signal } = (this.#leaving = new AbortController());
    this.#setId(id);
    const answer = (approval, body) => api(`${sessionPath(this.id)}/approvals/${approval}`, { body }).then(() => this.composer.focus());
    this.transcript = new Transcript({ answer });
    $("#conversation").replaceChildren(this.transcript.element);
    $("#plan").checked = false;
    this.composer.busy = Boolean(id); // Until it has loaded, or a new turn would show above the old.
    showTodos([]);
    if (!id) return;

    const session = await api(sessionPath(id), { signal }).catch((error) => {
      if (!signal.aborted) this.composer.busy = false;
      if (error.status === 404) location.replace("#chat");
      throw error;
    });
    $("#plan").checked = session.planning;
    showTodos(session.todos);
    this.#showStored(session.messages.slice(0, session.turn?.first_message), this.transcript);
    if (session.last_error) this.transcript.showFailure(session.last_error);
    this.#toEnd();
    if (session.turn) await this.#follow({ id, feed: session.turn.feed_id });
    else this.composer.busy = false;
  }

  #setId(id) {
    this.id = id;
    $("#welcome").hidden = Boolean(id);
    $("#chat-tab").hash = id ? `#chat/${encodeURIComponent(id)}` : "#chat";
    refreshSessions(id);
  }

  /** A long session opens at its last turns, with a button for the ones before. */
  #showStored(messages, transcript) {
    const start = messages.findLastIndex(({ role }, at) => role === "user" && at <= messages.length - RECENT_MESSAGES);
    transcript.showStored(messages.slice(Math.max(start, 0)));
    if (start <= 0) return;
    const button = el("button", {}, `Show earlier messages (${count(start, "more message")})`);
    button.onclick = () => {
      const earlier = new Transcript();
      button.replaceWith(earlier.element);
      this.#showStored(messages.slice(0, start), earlier);
      transcript.element.scrollIntoView();
    };
    transcript.element.before(button);
  }

  async #send(message) {
    // A message never switches plan mode off: another tab may have switched it on.
    const body = { message, session_id: this.id, backend: $("#backend").value, plan: $("#plan").checked || null };
    const response = await request("/api/chat/stream", { body, signal: this.#leaving.signal });
    const source = sourceOf(response);
    this.#setId(source.id);
    if (!$("#chat").hidden) history.replaceState(null, "", $("#chat-tab").hash);
    this.#toEnd();
    this.#follow(source, response);
  }

  async #follow(source, response) {
    const { signal } = this.#leaving;
    const plans = new Set();
    this.composer.busy = true;
    try {
      for await (const event of follow(source, signal, response)) {
        this.transcript.show(event);
        if (event.type === "todos") showTodos(event.todos);
        if (event.type === "approval_request") {
          if (event.kind === "plan") plans.add(event.id);
          announce("Babi needs your approval.");
          this.#toEnd();
        }
        if (event.type === "approval_answer" && plans.has(event.id)) $("#plan").checked = event.answer.decision === "no";
        if (event.type === "done" || event.type === "error") announce(event.message ?? event.text.slice(0, 2000));
        let own = event;
        while (own.type === "worker") own = own.event;
        if (own.type === "tool_result") filesMayHaveChanged(own.display);
      }
    } catch (error) {
      if (signal.aborted) return;
      this.transcript.show({ type: "error", message: `${error.message} Reload to see what was saved.` });
    }
    this.composer.busy = false;
    refreshSessions(this.id);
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
