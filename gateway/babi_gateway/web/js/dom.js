// Builds elements. Strings always become text: only `markup` parses HTML.

export const $ = (selector, root = document) => root.querySelector(selector);

/** `el("a.big", { href, onclick }, ...children)`. False and null are left out. */
export function el(kind, attributes = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `/static/icons.svg#${name}`);
  svg.append(use);
  return svg;
}

/** A path with its name first, so that only its folder is ever clipped. */
export function pathLabel(path) {
  const start = path.lastIndexOf("/") + 1;
  return el("span.file-name", { title: path }, el("span", {}, path.slice(start)), start && el("span.muted.clip", {}, path.slice(0, start - 1)));
}

const policy = window.trustedTypes?.createPolicy("rendered", { createHTML: (html) => html });

/** Only for what the server has rendered, and so escaped. */
export function markup(html) {
  const template = el("template");
  template.innerHTML = policy ? policy.createHTML(html) : html;
  return template.content;
}

/** A `details` whose content is made when it is first opened. */
export function fillOnOpen(details, fill) {
  if (details.open) fill();
  else details.addEventListener("toggle", fill, { once: true });
  return details;
}

/** Keeps the end in view as `content` grows, until the reader scrolls up. Returns a way back. */
export function followEnd(scroller, content) {
  let following = true;
  let top = 0;
  const toEnd = () => {
    following = true;
    scroller.scrollTop = scroller.scrollHeight;
    top = scroller.scrollTop; // Or a late scroll event, after content shrank, would read as scrolling up.
  };
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
    following = atEnd || (following && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  });
  // What the reader unfolds must stay where it is.
  content.addEventListener("click", ({ target }) => (following &&= !target.closest("summary")));
  const observer = new ResizeObserver(() => following && toEnd());
  observer.observe(content);
  observer.observe(scroller);
  return toEnd;
}

let toastTimer;

export function toast(message) {
  const box = $("#toast");
  box.textContent = message;
  box.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.hidden = true), 7000);
}

/** For screen readers. */
export const announce = (message) => ($("#announcer").textContent = message);

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export const number = (value) => value.toLocaleString("en");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const duration = (seconds) =>
  seconds < 1 ? `${Math.max(Math.round(seconds * 1000), 1)} ms` : `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
