// Asks the user to approve a tool call or a plan.

import { visible } from "./cards.js";
import { el } from "./dom.js";
import { Markdown } from "./markdown.js";

const VERDICTS = { once: "Approved.", always: "Approved for the rest of the session.", no: "Refused." };

export class Approval {
  /** `send` takes the answer to the server. The card settles when the server tells of it. */
  constructor(request, send) {
    this.request = request;
    this.isPlan = request.kind === "plan";
    this.detail = this.isPlan ? Markdown.of(request.detail) : el("pre", {}, visible(request.detail));
    const reason = el("input", { "aria-label": "Reason for refusing", placeholder: "If not, why? (optional)" });
    const refuse = (event) => {
      event.preventDefault();
      return send({ decision: "no", reason: reason.value });
    };
    const approve = (kind, label, decision) => {
      const edited = () => (this.detail.value === request.detail ? undefined : this.detail.value);
      return el(kind, { type: "button", onclick: () => send({ decision, edited: edited() }) }, label);
    };
    const edit = ({ target }) => {
      this.#showDetail(el("textarea", { "aria-label": "The plan" }, request.detail));
      this.detail.focus();
      target.remove();
    };
    const choices = this.isPlan
      ? [approve("button.primary", "Approve", "once"), el("button", { type: "button", onclick: edit }, "Edit")]
      : [approve("button.primary", "Allow once", "once"), approve("button", "Always allow this", "always")];
    const title = this.isPlan ? request.reason : `Allow ${request.name}?`;
    // A form whose only submit button refuses, so that Enter after a reason does too.
    this.actions = el("form.actions", { onsubmit: refuse }, choices, el("button", {}, this.isPlan ? "Reject" : "Deny"), reason);
    this.element = el(
      "div.approval",
      { role: "group", "aria-label": title },
      el("p", {}, el("b", {}, title), " ", !this.isPlan && el("span.muted", {}, visible(request.reason))),
      this.detail,
      this.actions,
    );
  }

  /** With no answer, the turn ended first. */
  settle(answer) {
    const verdict = answer ? `${VERDICTS[answer.decision]} ${answer.reason}` : "Not answered.";
    if (this.isPlan) this.#showDetail(Markdown.of(answer?.edited ?? this.request.detail));
    this.actions.replaceWith(el("p.muted", {}, verdict));
    this.element.classList.add("answered");
  }

  #showDetail(element) {
    this.detail.replaceWith(element);
    this.detail = element;
  }
}
