// The workflows view.

import { el } from "./dom.js";

export function openFlows(section) {
  section.replaceChildren(el("div.welcome.measure", {}, el("h1", {}, "Workflows"), el("p", {}, "Run one with ", el("code", {}, "babi flow"), ".")));
}
