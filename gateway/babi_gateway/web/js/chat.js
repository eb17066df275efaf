// The chat view: the composer, and the session that it sends to.

import { api, interrupt, sessionPath } from "./api.js";
import { Attachments, encoded } from "./attachments.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { $, el, followEnd } from "./dom.js";
import { refreshSessions } from "./sessions.js";

export class Chat {
  #toEnd = followEnd($("#chat-scroll"), $("#conversation"));
  #settingPlan = null;
  #session;

  constructor(about) {
    const stop = () => this.#session.id && interrupt(this.#session.id);
    const form = $("#chat-form");
    this.composer = new Composer(form, { send: (...prompt) => this.#send(...prompt), stop, attachments: new Attachments(form) });
    this.composer.suggest($("#welcome .suggestions"), about.suggestions);
    const picker = $("#backend");
    const remembered = sessionStorage.getItem("backend");
    picker.append(...about.backends.map((name) => el("option", {}, name)));
    picker.value = about.backends.includes(remembered) ? remembered : about.backend;
    picker.onchange = () => sessionStorage.setItem("backend", picker.value);
    $("#plan").onchange = ({ target }) => this.#setPlanning(target.checked);
    Object.assign($("#problem"), { textContent: about.problem, hidden: !about.problem });
  }

  /** Null is a session that has not begun. */
  open(id) {
    this.composer.focus();
    if (id === this.#session?.id) return;
    $("#plan").checked = !id && sessionStorage.getItem("plan") === "true";
    this.#show(id);
  }

  #show(id, options) {
    this.#session?.leave();
    this.#session = new Conversation(id, { composer: this.composer, toEnd: this.#toEnd, ...options });
    $("#conversation").replaceChildren(this.#session.element);
    $("#welcome").hidden = Boolean(id);
    $("#chat-tab").hash = id ? `#chat/${encodeURIComponent(id)}` : "#chat";
    refreshSessions(id);
  }

  async #setPlanning(planning) {
    const session = this.#session;
    if (!session.id) return sessionStorage.setItem("plan", planning);
    const put = () => api(`${sessionPath(session.id)}/plan`, { method: "PUT", body: { planning } });
    const setting = (this.#settingPlan = Promise.resolve(this.#settingPlan).then(put, put));
    try {
      await setting;
    } catch (error) {
      if (session === this.#session) $("#plan").checked = !planning;
      throw error;
    } finally {
      if (setting === this.#settingPlan) this.#settingPlan = null;
    }
  }

  async #send(message, files) {
    const session = this.#session;
    // A message never switches plan mode off: another tab may have switched it on.
    const body = { message, session_id: session.id, plan: $("#plan").checked || null };
    await this.#settingPlan;
    body.attachments = await Promise.all(files.map(encoded));
    const id = await session.start("/api/chat/stream", body);
    if (session.id) return;
    sessionStorage.removeItem("plan");
    if (session !== this.#session) return refreshSessions();
    this.#show(id, { isNew: true });
    if (!$("#chat").hidden) history.replaceState(null, "", $("#chat-tab").hash);
  }
}
