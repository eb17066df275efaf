// Draws a workflow's steps in rows, each below those that it needs.

import { duration, el } from "./dom.js";
import { fileName } from "./listing.js";

/** In one workflow. With more, the rows wrap and have no lines. */
const MAX_PLACES = 400;
const WORDS = { waiting: "needs approval", interrupted: "stopped" };

/** A step's state in words. */
export function stateOf({ status, max_rounds: most }, isRunning) {
  const { state, round, seconds } = status;
  const word = state === "pending" && !isRunning ? "not run" : (WORDS[state] ?? state);
  const hasEnded = state === "done" || state === "failed";
  return [word, round && `round ${round} of ${most}`, hasEnded && seconds && duration(seconds).replace(" ", "\u00a0")].filter(Boolean).join(" · ");
}

export class Graph {
  #nodes = new Map();

  /** `onPick(name)` makes the steps buttons. */
  constructor(steps, onPick) {
    this.onPick = onPick;
    this.inside = Map.groupBy(steps, (step) => step.inside);
    this.element = el("div.graph", { role: "group", "aria-label": "Steps" }, this.#flow(null));
  }

  /** `asking` has the names of the steps whose tool calls wait for an answer. */
  show(steps, isRunning, picked, asking) {
    for (const step of steps) {
      const node = this.#nodes.get(step.name);
      const isAsking = asking.has(step.name);
      const state = isAsking ? WORDS.waiting : stateOf(step, isRunning);
      if (node.lastChild.textContent !== state) node.lastChild.textContent = state;
      node.dataset.state = isAsking ? "waiting" : step.status.state;
      node.ariaPressed = step.name === picked;
    }
  }

  #flow(outer) {
    const steps = this.inside.get(outer) ?? [];
    const { rows, lines } = arrange(steps);
    const boxes = new Map(rows.flat().map((place) => [place, place.step ? this.#box(place.step) : el("i")]));
    const picture = svg("svg", { "aria-hidden": true });
    const drawnRows = rows.map((row) => el("div.row", {}, row.map((place) => boxes.get(place))));
    const element = el(lines ? "div.flow" : "div.flow.wraps", {}, picture, drawnRows);
    const observer = new ResizeObserver(() => {
      if (!element.isConnected) return observer.disconnect();
      picture.replaceChildren(...lines.map((line) => path(line.places.map((place) => boxes.get(place)), line.isFallback)));
    });
    for (const box of lines ? [element, ...boxes.values()] : []) observer.observe(box);
    return element;
  }

  #box({ name, kind, when, until, needs_approval: asks, description }) {
    const traits = [kind, when && "if", until && "loop", asks && "approval"].filter(Boolean).join(" · ");
    const control = this.onPick ? { type: "button", onclick: () => this.onPick(name) } : {};
    const parts = [el("b", {}, fileName(name)), el("span.muted", {}, traits), el("span.state")];
    const node = el(this.onPick ? "button.node" : "div.node", { ...control, "data-step": name, title: description || null }, parts);
    this.#nodes.set(name, node);
    return kind === "flow" ? el("div.nested", {}, node, this.#flow(name)) : node;
  }
}

/** Rows of places, and the lines between them. A line has an empty place in each row that it passes. */
function arrange(steps) {
  const standsInFor = new Map(steps.filter((step) => step.fallback).map((step) => [step.fallback, step.name]));
  const [places, rows, edges] = [new Map(), [], []];
  const withFallbacks = (name) => (places.has(name) ? [name, ...withFallbacks(places.get(name).step.fallback)] : []);
  // The server lists each step after those that it needs, and a fallback after its step.
  for (const step of steps) {
    const failed = standsInFor.get(step.name);
    const sources = failed ? [failed] : step.needs.flatMap(withFallbacks);
    const row = sources.reduce((lowest, name) => Math.max(lowest, places.get(name).row + 1), 0);
    const place = { step, row, above: [] };
    places.set(step.name, place);
    (rows[row] ??= []).push(place);
    for (const name of sources) edges.push({ from: places.get(name), to: place, isFallback: Boolean(failed) || standsInFor.has(name) });
  }
  if (edges.reduce((sum, { from, to }) => sum + to.row - from.row - 1, steps.length) > MAX_PLACES) return { rows };
  const lines = edges.map(({ from, to, isFallback }) => {
    const passed = rows.slice(from.row + 1, to.row).map((row) => row[row.push({ above: [] }) - 1]);
    const line = [from, ...passed, to];
    line.slice(1).forEach((place, index) => place.above.push(line[index]));
    return { places: line, isFallback };
  });
  // Each goes below the middle of what leads to it, so that few lines cross.
  for (const row of rows) {
    const middle = ({ above }) => above.reduce((sum, place) => sum + place.x, 0) / (above.length || 1);
    row.sort((a, b) => middle(a) - middle(b));
    row.forEach((place, index) => (place.x = index - (row.length - 1) / 2));
  }
  return { rows, lines };
}

function path(boxes, isFallback) {
  const centre = (box) => box.offsetLeft + box.offsetWidth / 2;
  const bottom = (box) => box.offsetTop + box.offsetHeight;
  // A line bends only between rows, where it can cross no step.
  const bends = boxes.slice(1).map((box, index) => {
    const [from, x, top] = [boxes[index], centre(box), box.offsetTop];
    const middle = (bottom(from.parentNode) + top) / 2;
    return `V${bottom(from.parentNode)}C${centre(from)} ${middle} ${x} ${middle - 6} ${x} ${top - 6}V${top}`;
  });
  const arrow = "m-4 -5l4 5l4 -5";
  return svg("path", { d: `M${centre(boxes[0])} ${bottom(boxes[0])}${bends.join("")}${arrow}`, class: isFallback ? "fallback" : "" });
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
