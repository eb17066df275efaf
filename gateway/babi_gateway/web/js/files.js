// The file tree, which follows the agent's changes.

import { api } from "./api.js";
import { $, el, fillOnOpen, icon, number, pathLabel } from "./dom.js";
import { refreshPreview } from "./preview.js";

const MAX_ROWS = 1000;
const SETTLE_MS = 250;

const openFolders = new Set();
const changed = new Set();
let paths = null;
let more = 0;
let timer;

export async function refreshFiles() {
  const { files, total } = await api("/api/workspace/tree");
  const known = paths && !more && new Set(paths);
  if (known) files.filter((path) => !known.has(path)).forEach((path) => changed.add(path));
  [paths, more] = [files, total - files.length];
  drawTree();
  await refreshPreview();
}

/** Any tool may have changed files, and a shell command does not say which. */
export function filesMayHaveChanged({ path, diff }) {
  if (path && diff) {
    changed.add(path);
    for (const { index } of path.matchAll(/\//g)) openFolders.add(path.slice(0, index + 1));
  }
  clearTimeout(timer);
  timer = setTimeout(refreshFiles, SETTLE_MS);
}

export function drawTree() {
  const wanted = $("#find-file").value.trim().toLowerCase();
  const all = paths ?? [];
  const focused = $("#tree :focus")?.title;
  const rows = wanted ? found(all, wanted.split(/\s+/)) : level(all, "");
  $("#tree").replaceChildren(...rows, ...(more ? [el("p.muted", {}, `${number(more)} more files are not listed.`)] : []));
  if (focused) $(`#tree [title="${CSS.escape(focused)}"]`)?.focus();
}

/** The paths that have every word. Those that have them all in the name come first. */
function found(all, words) {
  const hasAll = (text) => words.every((word) => text.toLowerCase().includes(word));
  const { byName = [], byFolder = [] } = Object.groupBy(all.filter(hasAll), (path) => (hasAll(path.split("/").at(-1)) ? "byName" : "byFolder"));
  const rows = capped([...byName, ...byFolder], (path) => fileRow(path, pathLabel(path)));
  return rows.length ? rows : [el("p.muted", {}, "No file has this name.")];
}

function level(inside, prefix) {
  const folders = new Map();
  const files = [];
  for (const path of inside) {
    const folder = path.slice(0, path.indexOf("/", prefix.length) + 1);
    if (!folder) files.push(path);
    else if (folders.has(folder)) folders.get(folder).push(path);
    else folders.set(folder, [path]);
  }
  return capped([...folders.keys(), ...files], (path) =>
    folders.has(path) ? folderRow(path, prefix, folders.get(path)) : fileRow(path, el("span.clip", {}, path.slice(prefix.length))));
}

function capped(items, row) {
  const rows = items.slice(0, MAX_ROWS).map(row);
  if (items.length > MAX_ROWS) rows.push(el("p.muted", {}, `${number(items.length - MAX_ROWS)} more. Find one by name.`));
  return rows;
}

function folderRow(path, prefix, inside) {
  const title = el("summary", { title: path }, el("span.clip", {}, path.slice(prefix.length, -1)));
  title.classList.toggle("changed", inside.some((file) => changed.has(file)));
  const folder = el("details", { open: openFolders.has(path) }, title);
  folder.ontoggle = () => openFolders[folder.open ? "add" : "delete"](path);
  return fillOnOpen(folder, () => folder.append(el("div", {}, level(inside, path))));
}

function fileRow(path, name) {
  return el(changed.has(path) ? "button.changed" : "button", { "data-path": path, title: path }, icon("file"), name);
}
