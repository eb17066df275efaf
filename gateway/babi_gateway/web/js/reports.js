// The reports view: saved bench runs, each in a frame that runs no script.

import { api, url } from "./api.js";
import { count, el } from "./dom.js";

export async function openReports(section, rest) {
  const { runs, problems } = await api("/api/runs");
  const name = decodeURIComponent(rest) || runs[0]?.name;
  const unreadable = problems.map((problem) => el("li.muted.problem", {}, problem));
  const list = el("ul", { id: "runs", "aria-label": "Runs" }, runs.map((run) => row(run, run.name === name)), unreadable);
  const advice = el("p", {}, "Run ", el("code", {}, "babi bench"), ", which needs no key, and its report will be here.");
  // A new frame each time, since navigating one would add a step to the back button.
  const report = name
    ? el("iframe", { id: "report", title: "Report", sandbox: "", src: url(`/api/runs/${encodeURIComponent(name)}/report`) })
    : el("div.welcome.measure", {}, el("h1", {}, "No reports yet"), advice);
  section.replaceChildren(list, report);
}

function row({ name, suites, task_count: tasks, model_kind: kind, contestants }, isCurrent) {
  const link = { href: `#reports/${encodeURIComponent(name)}`, title: contestants.join(", "), "aria-current": isCurrent && "page" };
  const about = `${count(tasks, "task")} · ${kind} model · ${suites.join(", ")}`;
  return el("li", {}, el("a", link, el("b.clip", {}, name), el("span.muted.clip", {}, about)));
}
