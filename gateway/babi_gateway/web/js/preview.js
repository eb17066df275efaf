// The pane beside the chat: a file, the memory or the skills.

import { api } from "./api.js";
import { picture } from "./cards.js";
import { $, el, markup, number, pathLabel } from "./dom.js";
import { MemoryEditor } from "./memory.js";

let shown = null; // `{ kind, path }`, and the version of the file that was drawn.
let opener = null;
let memory;

/** Opens again what was open before a reload. */
export function startPreview(workspace) {
  memory = new MemoryEditor(workspace);
  const saved = JSON.parse(sessionStorage.getItem("preview"));
  if (saved?.workspace !== workspace) return;
  const focused = document.activeElement;
  ({ file: showFile, memory: showMemory, skills: showSkills })[saved.kind](saved.path);
  focused.focus();
}

function markInTree() {
  for (const row of document.querySelectorAll("#tree button")) row.ariaCurrent = row.title === shown?.path ? "true" : null;
}

function show(pane, title, ...content) {
  shown = pane;
  sessionStorage.setItem("preview", JSON.stringify({ ...pane, workspace: $("#workspace").title }));
  opener = document.activeElement;
  markInTree();
  $("#preview").hidden = false;
  $("#preview-title").replaceChildren(title);
  $("#preview-body").replaceChildren(...content);
  $("#preview-body").scrollTo(0, 0);
  $("#preview-body").focus();
}

export function closePreview() {
  shown = null;
  sessionStorage.removeItem("preview");
  $("#preview").hidden = true;
  markInTree();
  (opener?.checkVisibility() ? opener : $("#menu")).focus();
}

export async function showFile(path) {
  show({ kind: "file", path }, pathLabel(path));
  await refreshPreview();
}

export async function showMemory() {
  show({ kind: "memory" }, "Memory", memory.element);
  await refreshPreview();
}

export async function refreshPreview() {
  const asked = shown;
  if (asked?.kind === "memory") await memory.refresh();
  if (asked?.kind !== "file") return;
  markInTree();
  const query = { path: asked.path, highlight: true };
  const found = await api("/api/workspace/file", { query }).catch(({ message }) => ({ message }));
  const version = found.message ?? `${found.modified} ${found.size}`;
  if (asked !== shown || version === asked.version) return;
  asked.version = version;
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

export async function showSkills() {
  const sheet = el("div.sheet");
  show({ kind: "skills" }, "Skills", sheet);
  const { skills, problems } = await api("/api/skills").catch(({ message }) => ({ skills: [], problems: [message] }));
  if (!skills.length && !problems.length) sheet.append(el("p.muted", {}, "There are no skills. Add one with ", el("code", {}, "babi skills add"), "."));
  sheet.append(...skills.map(skillRow), ...problems.map((problem) => el("p.problem", {}, problem)));
}

function skillRow({ name, description, source, path }) {
  const summary = el("summary", {}, el("div", {}, el("b", {}, name), " ", el("span.muted", {}, source), el("p", {}, description)));
  const text = el("pre");
  const row = el("details.skill", {}, summary, el("p.muted", {}, path), text);
  row.ontoggle = async () => {
    if (!row.open) return;
    const { body, message } = await api(`/api/skills/${encodeURIComponent(name)}`).catch((error) => error);
    text.textContent = message ?? (body || "It has no text but its description.");
    text.classList.toggle("problem", Boolean(message));
  };
  return row;
}
