// The workflows view: the stored runs, and the form that starts one.

import { api, startJob } from "./api.js";
import { el } from "./dom.js";
import { FlowRun, backendChoice, runState } from "./flowrun.js";
import { Graph } from "./graph.js";
import { Poller, attempt, date, field, fileName, linksTo, problemLine, redraw, sidePanel } from "./listing.js";

const PAGE = 100;

let view;

/** `rest` is a run's id, or `ID/STEP`. */
export function openFlows(section, rest) {
  view ??= new Flows(section);
  return view.open(...rest.split("/").map(decodeURIComponent));
}

const link = linksTo("flows");

class Flows {
  #id = "";
  #run = null;
  #limit = PAGE;
  #list = el("ul.items", { id: "flow-runs", "aria-label": "Workflow runs" });
  #more = el("button.more", { hidden: true }, "Show more");
  #main = el("div.main.scroll");

  constructor(section) {
    const problem = problemLine();
    this.poller = new Poller(section, (signal) => this.#refresh(signal), problem.show);
    this.side = sidePanel("Workflow runs", el("a.new", { href: "#flows" }, "New run"), problem, this.#list, this.#more);
    this.#more.onclick = () => {
      this.#limit += PAGE;
      this.poller.wake();
    };
    section.replaceChildren(this.side, this.#main);
  }

  async open(id, step) {
    this.#id = id;
    this.side.fold(true);
    this.#markCurrent();
    this.poller.wake();
    this.about ??= await api("/api/about");
    if (id !== this.#id || (id && id === this.#run?.id)) return;
    this.#run?.close();
    this.#run = id ? new FlowRun(id, step, { about: this.about, link, onChange: () => this.poller.wake() }) : null;
    const shown = this.#run ?? (this.starter ??= new Starter(this.about));
    this.#main.replaceChildren(shown.element);
    await shown.open();
  }

  async #refresh(signal) {
    const { runs, next } = await api("/api/flows/runs", { query: { limit: this.#limit }, signal });
    redraw(this.#list, runs, listItem);
    this.#more.hidden = !next;
    this.#markCurrent();
    return 3000;
  }

  #markCurrent() {
    for (const anchor of this.#list.querySelectorAll("a")) anchor.ariaCurrent = anchor.hash === link(this.#id) ? "page" : null;
  }
}

function listItem(run) {
  const [word, tone] = runState(run);
  const about = el("span.muted", {}, `${date(run.created)} · `, el("span.result", { "data-tone": tone }, word));
  return el("li", {}, el("a", { href: link(run.id) }, el("b", {}, fileName(run.path)), about, el("span.muted.clip", {}, run.input)));
}

class Starter {
  #file = el("input", { required: true, placeholder: "A YAML file in the workspace", autocomplete: "off" });
  #found = el("div.suggestions", { role: "group", "aria-label": "Workflows in the workspace" });
  #input = el("textarea", { rows: 3 });
  #inputField = field("Input", this.#input);
  #graph = el("div");
  #problem = problemLine();
  #start = el("button.primary", {}, "Run");
  #checks = 0;

  constructor(about) {
    this.backend = backendChoice(about);
    const submit = (event) => {
      event.preventDefault();
      attempt(this.#start, this.#problem, () => this.#run());
    };
    this.#file.onchange = () => this.#check();
    this.element = el(
      "form.starter",
      { onsubmit: submit },
      el("h1", {}, "Run a workflow"),
      el("p.muted", {}, "A workflow is a graph of agents and commands in a YAML file. It works in your workspace."),
      field("File", this.#file),
      this.#found,
      this.#inputField,
      el("div.actions", {}, this.backend, this.#start),
      this.#problem,
      this.#graph,
    );
  }

  async open() {
    const { files } = await api("/api/flows/files");
    const choose = (file) => {
      this.#file.value = file;
      this.#check();
    };
    redraw(this.#found, files, (file) => el("button", { type: "button", onclick: () => choose(file) }, file));
    if (!this.#file.value && files.length === 1) this.#file.value = files[0];
    await this.#check();
  }

  /** Shows the file's graph, or what is wrong with it. */
  async #check() {
    const [file, check] = [this.#file.value.trim(), ++this.#checks];
    const found = file ? await api("/api/flows/graph", { query: { file } }).catch((error) => ({ error })) : {};
    if (check !== this.#checks) return;
    this.#problem.show(found.error);
    this.#inputField.hidden = found.reads_input === false;
    this.#input.required = found.reads_input === true;
    this.#graph.replaceChildren(found.steps ? new Graph(found.steps).element : "");
  }

  async #run() {
    const input = this.#inputField.hidden ? "" : this.#input.value;
    const body = { file: this.#file.value.trim(), input: input || null, backend: this.backend.value };
    const { id } = await startJob("/api/flows/stream", body);
    location.hash = link(id);
  }
}
