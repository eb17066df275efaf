// The list of sessions.

import { $ } from "./dom.js";
import { SideList } from "./sidelist.js";

const TYPING_MS = 200;

const listing = new SideList({ kind: "sessions", view: "chat", describe: ({ title, updated }) => ({ title, time: updated }) });
let timer;

$("#find-session").oninput = ({ target }) => {
  clearTimeout(timer);
  timer = setTimeout(() => listing.search(target.value), TYPING_MS);
};

export const refreshSessions = (currentId) => listing.refresh(currentId);
