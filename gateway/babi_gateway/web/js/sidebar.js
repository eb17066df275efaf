// The sidebar's keys, and the drawer that it is on a narrow screen.

import { $ } from "./dom.js";

const STEPS = { ArrowDown: 1, ArrowUp: -1 };

function setDrawer(isOpen) {
  $("#menu").ariaExpanded = isOpen;
  // A tap beside the drawer must only close it, and not press what is under it.
  $("main").inert = $("#preview").inert = isOpen;
}

export function connectSidebar() {
  const isOpen = () => $("#menu").ariaExpanded === "true";
  $("#menu").onclick = () => {
    setDrawer(!isOpen());
    if (isOpen()) controls($("#sidebar"), "button")[0].focus();
  };
  matchMedia("(max-width: 760px)").onchange = () => setDrawer(false);
  // Before the control's own listener, which may move the focus to what was inert.
  const closeIfDone = ({ target }) => {
    const isDone = target.closest(".listing a, #new-session, #new-comparison, #sidebar footer, [data-path]");
    if (isDone || !target.closest("#sidebar, #menu")) setDrawer(false);
  };
  addEventListener("click", closeIfDone, { capture: true });
  addEventListener("keydown", ({ key }) => {
    if (key !== "Escape" || !isOpen()) return;
    setDrawer(false);
    $("#menu").focus();
  });
  $("#sidebar").onkeydown = (event) => {
    const section = event.target.closest("section");
    if (!section || !STEPS[event.key] || event.isComposing) return;
    event.preventDefault();
    const rows = controls(section, "input, .listing a, .listing > button, #tree :is(button, summary)");
    rows[rows.indexOf(event.target.closest("li")?.firstChild ?? event.target) + STEPS[event.key]]?.focus();
  };
}

const controls = (root, selector) => [...root.querySelectorAll(selector)].filter((control) => control.checkVisibility());
