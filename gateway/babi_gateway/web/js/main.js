// Signs in, and ties the views to the address and the keyboard.

import { api, signIn } from "./api.js";
import { Chat } from "./chat.js";
import { Compare } from "./compare.js";
import "./connection.js";
import { $, icon, toast } from "./dom.js";
import { drawTree, refreshFiles } from "./files.js";
import { openFlows } from "./flows.js";
import { closePreview, showFile, showMemory, showSkills, startPreview } from "./preview.js";
import { openReports } from "./reports.js";
import { refreshSessions } from "./sessions.js";
import { connectSidebar } from "./sidebar.js";

const THEMES = ["system", "light", "dark"];

let about;

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason.name !== "AbortError" && event.reason.status !== 401) toast(event.reason.message);
});

addEventListener("signedout", () => {
  if (!$("#sign-in").hidden) return;
  if (!$("#app").hidden) $("#sign-in-problem").textContent = "This tab is no longer signed in. Babi may have been started again, with a new link.";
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

// Another tab has signed in.
addEventListener("storage", ({ key }) => key === "key" && location.reload());

// The server may have come back with another workspace or model.
addEventListener("reconnected", ({ detail }) => (JSON.stringify(detail) === JSON.stringify(about) ? refreshFiles() : location.reload()));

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

function showViews() {
  const [chat, compare] = [new Chat(about), new Compare(about)];
  // Each gets the rest of the address, still encoded.
  const views = {
    chat: (rest) => chat.open(decodeURIComponent(rest) || null),
    compare: (rest) => compare.open(decodeURIComponent(rest) || null),
    flows: (rest) => openFlows($("#flows"), rest),
    reports: (rest) => openReports($("#reports"), rest),
  };
  const route = async () => {
    const [wanted, ...rest] = location.hash.slice(1).split("/");
    const view = ($("#app").dataset.view = Object.hasOwn(views, wanted) ? wanted : "chat");
    for (const name in views) {
      $(`#${name}`).hidden = name !== view;
      $(`#${name}-tab`).ariaCurrent = name === view ? "page" : null;
    }
    $("#menu").ariaLabel = $("#sidebar").ariaLabel = view === "compare" ? "Comparisons" : "Sessions and files";
    await views[view](rest.join("/"));
  };
  addEventListener("hashchange", route);
  route();
}

function connectControls() {
  const beginAnew = () => (location.hash = $("#compare").hidden ? "#chat" : "#compare");
  connectSidebar();
  $("#new-session").onclick = $("#new-comparison").onclick = beginAnew;
  $("#skip").onclick = () => ($(".view:not([hidden]) .composer textarea") ?? $("main")).focus();
  $("#refresh-files").onclick = refreshFiles;
  $("#find-file").oninput = drawTree;
  $("#show-memory").onclick = showMemory;
  $("#show-skills").onclick = showSkills;
  $("#close-preview").onclick = closePreview;
  $("#lightbox").onclick = () => $("#lightbox").close();
  addEventListener("click", (event) => {
    // Where the preview covers the chat, it would hide the session that was chosen.
    const covers = !$("#preview").hidden && getComputedStyle($("#preview")).zIndex !== "auto";
    if (covers && event.target.closest("#sessions a, #new-session")) closePreview();
    const path = event.target.closest("[data-path]")?.dataset.path;
    if (!path) return;
    event.preventDefault();
    if (!$("#chat").hidden) showFile(path);
  });
  addEventListener("keydown", (event) => {
    if (event.altKey && event.key.toLowerCase() === "n") beginAnew();
    if (event.key === "Escape" && !event.isComposing && event.target.closest("#preview")) closePreview();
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
  about = await api("/api/about");
  $("#sign-in").hidden = true;
  $("#app").hidden = false;
  $("#demo").hidden = !about.demo;
  $("#model").textContent = about.demo ? "" : about.model;
  const name = about.workspace.split("/").at(-1);
  Object.assign($("#workspace"), { textContent: name, title: about.workspace });
  document.title = `${name} · Babi`;
  setTheme(document.documentElement.dataset.theme);
  connectControls();
  showViews();
  startPreview(about.workspace);
  await refreshFiles();
}

start();
