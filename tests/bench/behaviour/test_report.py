"""The probes' results in each report, and in the gate."""

import json

import pytest
from playwright.sync_api import expect, sync_playwright

from babi_bench.report.render import check_minimum, render_gate, render_report, render_task
from babi_bench.runs.records import Behaviour, Moment, ProbeInfo, Trial, TrialDetail
from tests.support.browser import CHROMIUM, FLAGS, needs_chromium
from tests.support.runs import trial, write_run

PROBES = [
    ProbeInfo("raises", "loop", "A tool raises.", "a tool that raises"),
    ProbeInfo("pause", "interception", "A call waits.", "an approved call", feature="approval"),
    ProbeInfo("first", "streaming", "How soon.", "an answer", timed=True),
]
MARKUP = "<script>alert(1)</script>\x1b[2J"


def cell(verdict, **fields):
    return Behaviour(verdict=verdict, evidence=f"It was {verdict}. {MARKUP}", **fields)


def probed(name, contestant, found, repeat=0):
    outcome = "error" if found.verdict == "unknown" else "failed" if found.is_wrong else "passed"
    return Trial(task=name, contestant=contestant, repeat=repeat, outcome=outcome, behaviour=found)


def detail(made):
    moments = [Moment("request 1", f"sent by {made.contestant} in {made.task} {MARKUP}")]
    return TrialDetail(prompts=["Go."], answer="Done.", timeline=moments)


@pytest.fixture
def folder(tmp_path):
    fixed = cell("crash", option="CatchAll", with_option=cell("right"))
    trials = [trial(task, name) for task in "ab" for name in ("native", "x:stock")]
    trials += [probed("raises", "native", cell("right")), probed("raises", "x:stock", fixed)]
    trials += [probed("pause", "native", cell("right"))]
    trials += [probed("pause", "x:stock", cell("not offered"))]
    trials += [probed("first", "native", cell("2 ms", amount=2))]
    return write_run(tmp_path / "run", trials, detail, probes=PROBES, task_count=2)


def test_the_first_screen_comes_from_the_results(folder):
    text = " ".join(render_report(folder).split())
    first, _, rest = text.partition("== Behaviour")
    assert "unfinished, with 9 of 10 trials" in first
    assert "x:stock 1 of 1, native 0 of 3" in first
    assert (
        "x:stock - Crashes on a tool that raises*. - Does not itself offer approval. - Unknown, "
        "since 1 probe did not run, such as first. - Costs 10 ms of CPU and 1,050 tokens a task. "
        "native - Gets none of 3 probes wrong. - Offers approval."
    ) in first
    assert "LOOP raises right crash*" in rest
    assert "raises: crash by default, and right with CatchAll." in rest


def test_probes_count_apart_from_tasks(folder):
    report = json.loads(render_report(folder, "json"))
    assert [(b["trials"], b["passed"]) for b in report["backends"].values()] == [(2, 2)] * 2
    raises, _, first = report["behaviours"]
    assert (raises["name"], raises["layer"]) == ("raises", "loop")
    assert raises["results"]["x:stock"]["verdict"] == "crash"
    assert raises["results"]["x:stock"]["with_option"]["verdict"] == "right"
    assert first["results"]["x:stock"] == {"verdict": "unknown", "evidence": "It was not run."}
    assert "raises,x:stock,0,failed,,crash" in render_report(folder, "csv")
    assert 'failures="1"' in render_report(folder, "junit")
    assert check_minimum(folder, 100) == ("passed", [])


@pytest.mark.parametrize("form", ["table", "md", "html"])
def test_a_probe_opens_onto_its_evidence(folder, form):
    text = render_task(folder, "raises", form)
    assert "with CatchAll: right" in " ".join(text.split())
    assert "sent by x:stock in raises" in text
    assert "\x1b" not in text
    assert form != "html" or "<script>" not in text


@needs_chromium
def test_a_cell_of_the_page_opens_onto_its_evidence(folder):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page = browser.new_page(java_script_enabled=False, viewport={"width": 390, "height": 800})
        (file := folder.path / "report.html").write_text(render_report(folder, "html"))
        page.goto(file.as_uri())
        evidence = page.get_by_text("sent by x:stock in raises")
        expect(evidence).to_be_hidden()
        page.locator(".probes .fail a").click()
        expect(evidence).to_be_in_viewport()
        assert page.locator("html").evaluate("root => root.scrollWidth") <= 390
        browser.close()


FIXED = cell("crash", option="CatchAll", with_option=cell("right"))


@pytest.mark.parametrize(
    ("name", "old", "new", "verdict"),
    [
        ("raises", [cell("right")], [cell("right")], "passed"),
        ("raises", [cell("right")], [cell("crash")], "regressed"),
        ("raises", [cell("right")], [cell("not offered")], "regressed"),
        ("raises", [cell("right")], [cell("serial", concern="is slow")], "regressed"),
        ("raises", [cell("crash")], [cell("silently wrong")], "regressed"),
        ("raises", [cell("crash")], [cell("right")], "passed"),
        ("raises", [cell("right")] * 2, [cell("hang"), cell("right")], "regressed"),
        ("raises", [cell("2 calls", amount=2)], [cell("3 calls", amount=3)], "regressed"),
        ("raises", [FIXED], [cell("crash")], "regressed"),
        ("raises", [FIXED], [cell("right")], "passed"),
        ("raises", [cell("right")], [cell("unknown")], "inconclusive"),
        ("raises", [cell("unknown")], [cell("unknown")], "inconclusive"),
        ("first", [cell("2 ms", amount=2)], [cell("9 ms", amount=9)], "passed"),
        ("first", [cell("2 ms", amount=2)], [cell("30 ms", amount=30)], "regressed"),
    ],
)
def test_a_cell_that_gets_worse_is_a_regression(tmp_path, name, old, new, verdict):
    probes = [probe for probe in PROBES if probe.name == name]
    runs = [
        write_run(
            tmp_path / side,
            [probed(name, "native", found, repeat) for repeat, found in enumerate(cells)],
            probes=probes,
            task_count=0,
        )
        for side, cells in (("old", old), ("new", new))
    ]
    text, found, _ = render_gate(*runs)
    assert found == verdict
    assert verdict != "regressed" or "went from" in text
    assert verdict != "passed" or "No regression is shown on 1 probe." in text


def test_a_run_without_the_old_runs_probes_has_no_verdict(folder, tmp_path):
    trials = [trial(task, name) for task in "ab" for name in ("native", "x:stock")]
    only_tasks = write_run(tmp_path / "tasks", trials)
    _, verdict, reasons = render_gate(folder, only_tasks)
    assert verdict == "inconclusive"
    assert "of the probes' results" in reasons[0]
