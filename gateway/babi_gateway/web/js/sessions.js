// The list of sessions.

import { api, sessionPath } from "./api.js";
import { $, el, icon } from "./dom.js";

const RUNNING_POLL_MS = 3000;

let current = null;
let poll;
let shown;

export async function refreshSessions(currentId = current) {
  current = currentId;
  const { sessions } = await api("/api/sessions");
  // A turn that the page has left sends it no events.
  clearTimeout(poll);
  if (sessions.some(({ id, running }) => running && id !== current)) poll = setTimeout(refreshSessions, RUNNING_POLL_MS);
  // Drawing again would take the keyboard's focus away.
  const state = JSON.stringify([current, sessions.map(({ id, running }) => [id, running])]);
  if (state !== shown) $("#sessions").replaceChildren(...sessions.map(row));
  shown = state;
}

function row({ id, title, updated, running }) {
  const remove = async () => {
    if (!confirm(`Delete “${title}”?`)) return;
    await api(sessionPath(id), { method: "DELETE" });
    if (id === current) location.replace("#chat");
    else await refreshSessions();
  };
  const link = {
    href: `#chat/${encodeURIComponent(id)}`,
    title: `${title}\n${new Date(updated * 1000).toLocaleString()}`,
    "aria-current": id === current && "page",
  };
  return el(
    "li",
    {},
    el("a.clip", link, title),
    running && el("span.dot.live", { role: "img", "aria-label": "Running" }),
    el("button.quiet", { onclick: remove, "aria-label": `Delete ${title}`, title: "Delete" }, icon("trash")),
  );
}
