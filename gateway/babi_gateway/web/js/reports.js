// The reports view: saved bench runs, each in a frame that runs no script.

import { api, url } from "./api.js";
import { $, count, el } from "./dom.js";

export async function openReports(wanted) {
  const { runs, problems } = await api("/api/runs");
  const name = wanted ?? runs[0]?.name;
  const unreadable = problems.map((problem) => el("li.muted.problem", {}, problem));
  $("#runs").replaceChildren(...runs.map((run) => row(run, run.name === name)), ...unreadable);
  $("#no-reports").hidden = Boolean(name);
  // A new frame each time, since navigating one would add a step to the back button.
  const src = name && url(`/api/runs/${encodeURIComponent(name)}/report`);
  $("#report").replaceWith(el("iframe", { id: "report", title: "Report", sandbox: "", src, hidden: !name }));
}

function row({ name, suites, task_count: tasks, model_kind: kind, contestants }, isCurrent) {
  const link = { href: `#reports/${encodeURIComponent(name)}`, title: contestants.join(", "), "aria-current": isCurrent && "page" };
  const about = `${count(tasks, "task")} · ${kind} model · ${suites.join(", ")}`;
  return el("li", {}, el("a", link, el("b.clip", {}, name), el("span.muted.clip", {}, about)));
}
