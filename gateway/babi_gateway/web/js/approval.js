// Asks the user to approve a tool call, a plan or a workflow's step.

import { api, sessionPath } from "./api.js";
import { diffView, visible } from "./cards.js";
import { ignoreEarlyClicks } from "./clicks.js";
import { el, sleep } from "./dom.js";
import { Markdown } from "./markdown.js";

const VERDICTS = { once: "Approved.", always: "Approved for the rest of the session.", no: "Refused." };
const DIFF_IS_CUT = "[The rest of the diff is cut.]\n";
const KEEPALIVE_CHARACTERS = 10_000; // Browsers let a page that closes send 64 kB.

/** An edit, kept on the server until the approval is answered. */
class Draft {
  text = null;
  #saved = null;
  #saving = false;

  constructor(path) {
    this.path = path;
  }

  async load() {
    const before = this.text;
    if (!this.path || before !== this.#saved) return;
    const { edited } = await api(this.path);
    if (this.text === before) this.text = this.#saved = edited;
  }

  /** One request at a time, so that an older text cannot overtake a newer. */
  async save(text) {
    this.text = text;
    if (!this.path || this.#saving) return;
    this.#saving = true;
    while (this.#saved !== this.text) {
      try {
        await this.#put();
      } catch ({ status }) {
        if (status < 500) break;
        await sleep(2000);
      }
    }
    this.#saving = false;
  }

  flush() {
    if (this.#saving) this.#put();
  }

  async #put() {
    const edited = this.text;
    await api(this.path, { method: "PUT", body: { edited }, keepalive: (edited ?? "").length < KEEPALIVE_CHARACTERS });
    this.#saved = edited;
  }
}

export class Approval {
  #problem = el("p.problem", { role: "alert", hidden: true });
  #controls = el("fieldset.actions");
  #detail = el("div");
  #waiting = new AbortController();
  #isAnswered = false;
  #draft;
  #send;

  /**
   * `send` takes the answer to the server. The card settles when the server tells of it.
   * With `owner`, the id of the session or the workflow run, an edit outlasts a reload.
   */
  constructor(request, send, owner) {
    const isTool = request.kind === "tool";
    this.request = request;
    this.#send = send;
    this.#draft = new Draft(owner && !isTool && `${sessionPath(owner)}/approvals/${request.id}/draft`);
    const reason = el("input", { "aria-label": "Reason for refusing", placeholder: "If not, why? (optional)" });
    const approve = (kind, label, decision) =>
      ignoreEarlyClicks(el(kind, { type: "button", onclick: () => this.#answer({ decision, edited: this.#draft.text }) }, label));
    const refuse = (event) => {
      event.preventDefault();
      this.#answer({ decision: "no", reason: reason.value });
    };
    this.editButton = el("button", { type: "button", onclick: () => this.#edit().focus() }, "Edit");
    this.#controls.append(
      approve("button.primary", isTool ? "Allow once" : "Approve", "once"),
      isTool ? approve("button", "Always allow this", "always") : this.editButton,
      ignoreEarlyClicks(el("button", {}, isTool ? "Deny" : "Reject")),
      reason,
    );
    const title = { tool: `Allow ${request.name}?`, plan: request.reason, step: `Run ${request.name}?` }[request.kind];
    // A form whose only submit button refuses, so that Enter after a reason does too.
    this.form = el("form", { onsubmit: refuse }, this.#controls);
    this.element = el(
      "div.approval",
      { role: "group", "aria-label": title },
      el("p", {}, el("b", {}, title), " ", request.kind !== "plan" && el("span.muted", {}, visible(request.reason))),
      this.#detail,
      this.#problem,
      this.form,
    );
    this.#show(request.detail);
    if (this.#draft.path) this.#followDraft();
  }

  /** With no answer, the turn ended first. */
  settle(answer) {
    const verdict = answer ? `${VERDICTS[answer.decision]} ${answer.reason}` : "Not answered.";
    this.#waiting.abort();
    this.#isAnswered = Boolean(answer);
    if (answer) this.#show(answer.edited ?? this.request.detail);
    else this.#showDraft();
    this.#problem.remove();
    this.form.replaceWith(el("p.muted", {}, answer?.edited ? `${verdict} You edited it.` : verdict));
    this.element.classList.add("answered");
  }

  async #answer(answer) {
    this.#controls.disabled = this.#problem.hidden = true;
    try {
      await this.#send(answer);
    } catch ({ message }) {
      this.#problem.textContent = message;
      this.#controls.disabled = this.#problem.hidden = false;
    }
  }

  /** Nothing can be approved until it is known whether the user has edited it. */
  async #followDraft() {
    const { signal } = this.#waiting;
    const load = () => this.#draft.load().then(() => this.#showDraft(), () => {});
    addEventListener("focus", load, { signal }); // It may have been edited in another tab.
    addEventListener("reconnected", load, { signal });
    addEventListener("pagehide", () => this.#draft.flush(), { signal });
    this.#controls.disabled = true;
    await sleep(0); // A stored turn has the answer next.
    if (!this.#isAnswered) await load();
    this.#controls.disabled = false;
  }

  #showDraft() {
    const { text } = this.#draft;
    if (this.#isAnswered || text === null) return;
    if (!this.#waiting.signal.aborted) return this.#edit();
    this.#show(text, el("p.muted", {}, "As you edited it:"));
  }

  #edit() {
    const { kind, detail } = this.request;
    const box = this.#detail.querySelector("textarea") ?? el("textarea", { "aria-label": kind === "plan" ? "The plan" : "The prompt" });
    box.value = this.#draft.text ?? detail;
    box.oninput = () => this.#draft.save(box.value);
    if (!box.parentNode) this.#detail.replaceChildren(box);
    this.editButton.remove();
    return box;
  }

  #show(text, ...before) {
    const { kind, diff } = this.request;
    const exact = kind === "plan" ? Markdown.of(text) : el("pre", {}, visible(text));
    const open = diff?.endsWith(DIFF_IS_CUT);
    const parts = diff ? [diffView(diff, { complete: true }), el("details", { open }, el("summary.muted", {}, "The call"), exact)] : [exact];
    this.#detail.replaceChildren(...before, ...parts);
  }
}
