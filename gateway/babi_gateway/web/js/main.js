// Signs in, and ties the views to the address and the keyboard.

import { api, signIn } from "./api.js";
import { Chat } from "./chat.js";
import { Compare } from "./compare.js";
import { $, icon, toast } from "./dom.js";
import { drawTree, refreshFiles } from "./files.js";
import { openFlows } from "./flows.js";
import { closePreview, showFile, showMemory, showSkills } from "./preview.js";
import { openReports } from "./reports.js";
import { refreshSessions } from "./sessions.js";

const THEMES = ["system", "light", "dark"];

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason.name !== "AbortError" && event.reason.status !== 401) toast(event.reason.message);
});

addEventListener("signedout", () => {
  $("#app").hidden = true;
  $("#sign-in").hidden = false;
  $("#token").focus();
});

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn($("#token").value.trim()).then(
    () => location.reload(),
    ({ status, message }) => ($("#sign-in-problem").textContent = status === 401 ? "That is not the token." : message),
  );
};

// A restarted server's new link differs only after the #, so it does not load the page by itself.
addEventListener("hashchange", () => tokenInLink() && location.reload());

function tokenInLink() {
  return new URLSearchParams(location.hash.slice(1)).get("token") ?? new URLSearchParams(location.search).get("token");
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
  $("#theme").replaceChildren(icon(theme));
  $("#theme").ariaLabel = $("#theme").title = `Theme: ${theme}`;
  $("#theme").onclick = () => setTheme(THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length]);
}

function showViews(about) {
  const [chat, compare] = [new Chat(about), new Compare(about)];
  // Each gets the rest of the address, still encoded.
  const views = {
    chat: (rest) => chat.open(decodeURIComponent(rest) || null),
    compare: () => compare.open(),
    flows: (rest) => openFlows($("#flows"), rest),
    reports: (rest) => openReports($("#reports"), rest),
  };
  const route = () => {
    const [wanted, ...rest] = location.hash.slice(1).split("/");
    const view = ($("#app").dataset.view = Object.hasOwn(views, wanted) ? wanted : "chat");
    for (const name in views) {
      $(`#${name}`).hidden = name !== view;
      $(`#${name}-tab`).ariaCurrent = name === view ? "page" : null;
    }
    views[view](rest.join("/"));
  };
  addEventListener("hashchange", route);
  route();
}

function connectControls() {
  const menu = $("#menu");
  const newSession = () => (location.hash = "#chat");
  $("#new-session").onclick = newSession;
  $("#refresh-files").onclick = refreshFiles;
  $("#find-file").oninput = drawTree;
  $("#show-memory").onclick = showMemory;
  $("#show-skills").onclick = showSkills;
  $("#close-preview").onclick = closePreview;
  $("#lightbox").onclick = () => $("#lightbox").close();
  menu.onclick = () => (menu.ariaExpanded = menu.ariaExpanded === "false");
  addEventListener("click", (event) => {
    const { target } = event;
    if (target.closest("main, #preview, #sessions a, #new-session, #sidebar footer, [data-path]")) menu.ariaExpanded = false;
    const path = target.closest("[data-path]")?.dataset.path;
    if (!path) return;
    event.preventDefault();
    if (!$("#chat").hidden) showFile(path);
  });
  addEventListener("keydown", (event) => {
    if (event.altKey && event.key.toLowerCase() === "n") newSession();
    if (event.key !== "Escape") return;
    menu.ariaExpanded = false;
    if (event.target.matches("#preview :not(textarea)")) closePreview();
  });
  // The user's editor or terminal may have been at work meanwhile.
  addEventListener("focus", () => $("#chat").hidden || Promise.all([refreshFiles(), refreshSessions()]));
}

async function start() {
  const token = tokenInLink();
  if (token) {
    history.replaceState(null, "", "/");
    await signIn(token).catch(() => {}); // An old link does no harm if the page is signed in.
  }
  const about = await api("/api/about");
  $("#sign-in").hidden = true;
  $("#app").hidden = false;
  $("#demo").hidden = !about.demo;
  $("#model").textContent = about.demo ? "" : about.model;
  const name = about.workspace.split("/").at(-1);
  Object.assign($("#workspace"), { textContent: name, title: about.workspace });
  document.title = `${name} · Babi`;
  setTheme(document.documentElement.dataset.theme);
  connectControls();
  showViews(about);
  await refreshFiles();
}

start();
