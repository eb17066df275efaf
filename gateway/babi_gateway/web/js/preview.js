// The pane beside the chat: a file, the memory or the skills.

import { api } from "./api.js";
import { picture } from "./cards.js";
import { $, announce, el, markup, number } from "./dom.js";

let file = null; // The path on show, and the reply that it was drawn from.
let opener = null;

function markInTree() {
  for (const row of document.querySelectorAll("#tree button")) row.ariaCurrent = row.title === file?.path ? "true" : null;
}

function show(title, ...content) {
  opener = document.activeElement;
  markInTree();
  $("#preview").hidden = false;
  $("#preview-title").textContent = title;
  $("#preview-body").replaceChildren(...content);
  $("#preview-body").scrollTo(0, 0);
  $("#preview-body").focus();
}

export function closePreview() {
  file = null;
  $("#preview").hidden = true;
  markInTree();
  opener?.focus();
}

export async function showFile(path) {
  file = { path };
  show(path);
  await refreshPreview();
}

export async function refreshPreview() {
  const asked = file;
  if (!asked) return;
  markInTree();
  const query = { path: asked.path, highlight: true };
  const found = await api("/api/workspace/file", { query }).catch(({ message }) => ({ message }));
  const version = found.message ?? `${found.modified} ${found.size}`;
  if (asked !== file || version === file.version) return;
  file.version = version;
  $("#preview-body").replaceChildren(...fileView(found));
}

function fileView({ path, kind, size, content, html, truncated, message }) {
  const remark = (text) => el("p.sheet.muted", {}, text);
  if (message) return [remark(message)];
  if (kind === "image") return [picture(path)];
  if (kind === "binary") return [remark(`Not UTF-8 text: ${number(size)} bytes.`)];
  const numbers = content.replace(/\n$/, "").split("\n").map((_, index) => index + 1);
  const source = el("div.source", {}, el("pre.numbers", { "aria-hidden": true }, numbers.join("\n")), el("pre", {}, markup(html)));
  return truncated ? [remark(`The beginning of ${number(size)} bytes.`), source] : [source];
}

export async function showMemory() {
  let { content } = await api("/api/memory");
  const box = el("textarea", { "aria-label": "Memory", placeholder: "Nothing is remembered yet." }, content);
  const status = el("p.muted");
  const change = (options, done) => async () => {
    box.value = content = (await api("/api/memory", options())).content;
    announce((status.textContent = done));
  };
  const save = change(() => ({ method: "PUT", body: { content: box.value, base: content } }), "Saved.");
  const clear = change(() => ({ method: "DELETE" }), "Cleared.");
  const actions = [
    el("button.primary", { onclick: save }, "Save"),
    el("button", { onclick: () => confirm("Clear this workspace's memory?") && clear() }, "Clear"),
  ];
  const about = el("p.muted", {}, "What Babi keeps about this workspace from one session to the next.");
  file = null;
  show("Memory", el("div.sheet", {}, about, box, el("div.actions", {}, actions), status));
}

export async function showSkills() {
  const { skills, problems } = await api("/api/skills");
  const rows = skills.map(({ name, description, source }) =>
    el("div", {}, el("b", {}, name), " ", el("span.muted", {}, source), el("p", {}, description)));
  const none = !rows.length && el("p.muted", {}, "There are no skills.");
  file = null;
  show("Skills", el("div.sheet", {}, rows, none, problems.map((problem) => el("p.problem", {}, problem))));
}
