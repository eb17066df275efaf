import csv
import io
import json
import random
import re
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from babi_bench.contestants.sources import code_size
from babi_bench.report.render import FORMATS, render_report
from babi_bench.runs.records import (
    CheckResult,
    StepDetail,
    ToolUse,
    TrialDetail,
    WireCall,
)
from tests.support.runs import call, contestant, simulated_trials, trial

ODD = "=1+1 <img src=x> [a](b) | `c` *d* \x1b[2J\x9b\u202e\uffff\n```\n# 中文"


@pytest.fixture
def odd(run):
    def detail(made):
        request = {"messages": [{"role": "user", "content": ODD + made.contestant}]}
        tools = [ToolUse(ODD, {ODD: ODD}, "error", ODD)]
        return TrialDetail(prompts=[ODD], answer=ODD, tools=tools, calls=[call(request)])

    trials = [trial(ODD, "a", "failed", reason=ODD, strayed=ODD), trial(ODD, ODD)]
    return run(trials, detail, suites=[ODD], stopped=ODD)


@pytest.mark.parametrize("form", FORMATS)
def test_no_format_passes_a_control_character(odd, report, form):
    for result in (report(odd, "--format", form), report(odd, odd, "--format", form)):
        assert "=1+1" in result.stdout or "unfinished" in result.stdout
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", result.stdout)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("outcomes", [[], ["error"], ["failed"]])
def test_a_run_with_nothing_to_show_still_reports(run, form, outcomes):
    entries = [contestant(name) for name in "ab"]
    trials = [trial(1, name, outcome) for name in "ab" for outcome in outcomes]
    text = render_report(run(trials, contestants=entries), form)
    assert text.endswith("\n")
    assert "Use " not in text


def test_text_stays_text_in_markdown(odd):
    page = MarkdownIt("commonmark").enable("table").render(render_report(odd, "md"))
    assert not re.search("<(img|a|em)|<h1>中文", page)
    assert "<td>=1+1 &lt;img src=x&gt; [a](b) | `c` *d*" in page


def test_csv_has_a_row_for_each_trial_and_no_formula(odd):
    first, _ = csv.DictReader(io.StringIO(render_report(odd, "csv")))
    assert first["task"].startswith("'=1+1")
    assert (first["outcome"], first["input_tokens"], first["cost"]) == ("failed", "1000", "")


def test_junit_is_well_formed_and_counts(odd):
    root = ElementTree.fromstring(render_report(odd, "junit"))
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["2", "1", "0"]
    assert root.find(".//failure").get("message").startswith("=1+1 <img")


def test_the_table_fits_eighty_columns(run, report, odd):
    names = ["native", "langgraph", "pydanticai", "langgraph:stock", "pydanticai:stock", "长" * 50]
    trials = list(simulated_trials(random.Random(0), 6, 2, names=names))
    for made in trials:
        made.verdict, made.reason = "silently wrong", "很长的原因" * 30
    for folder in (odd, run(trials, layers={name: code_size(name) for name in names[:3]})):
        assert max(map(cell_len, report(folder, "--full").stdout.splitlines())) <= 80


def test_output_takes_its_format_from_its_name_and_spares_the_run(odd, report, tmp_path):
    assert report(odd, "--output", tmp_path / "new" / "r.JSON").stdout == ""
    assert json.loads((tmp_path / "new" / "r.JSON").read_text())["model_kind"] == "scripted"
    assert report(odd, "--output", odd.path / "manifest.json").exit_code == 2


def test_one_task_shows_each_transcript(run, report):
    folder = run([trial("fix-add", "a"), trial("fix-add", "b", "failed", reason="no edit")])
    assert re.search(
        "(?s)a: passed.*b: failed.*no edit", report(folder, "--task", "fix-add").stdout
    )
    assert "Did you mean `fix-add`" in report(folder, "--task", "fix-ad").stderr


ASSERTION = "E       assert 1 == 3"
PYTEST = f"{'=' * 30} test session starts {'=' * 30}\nFIRST\n" + "plugin line\n" * 300
PYTEST += f"{ASSERTION}\n\ntest_calc.py:4: AssertionError\n{'=' * 30} 1 failed in 0.02s {'=' * 30}"


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_keeps_the_assertion(run, report, form):
    check = CheckResult("command: pytest", False, f"exit status 1\n{PYTEST}")
    failed = trial(1, "a", "failed", reason=f"{check.check}: {check.detail}"[:500])
    new = run([failed], lambda _: TrialDetail(prompts=["Go."], answer="", checks=[check]))
    for runs in ([new], [run([trial(1, "a")]), new]):
        words = re.findall(r"\w+|==", report(*runs, "--format", form).stdout)
        assert "exit status 1" in " ".join(words)
        assert "E assert 1 == 3" in " ".join(words)


@pytest.mark.parametrize("options", [["--task=1"], ["--task=1", "--format=md"], ["--format=html"]])
def test_a_transcript_is_complete_and_in_order(run, report, options):
    arguments = {"content": "x" * 3000 + "ARGUMENT"}
    made = {"index": 0, "function": {"name": "write", "arguments": json.dumps(arguments)}}
    delta = {"content": "BETWEEN", "tool_calls": [made]}
    chunk = {"choices": [{"delta": delta, "finish_reason": "tool_calls"}]}
    first = [{"role": "user", "content": "PROMPT1"}]
    third = [*first, {"role": "user", "content": "PROMPT2"}]
    passed = TrialDetail(
        prompts=["PROMPT1", "PROMPT2"],
        answer="ANSWER2",
        answers=["ANSWER1", "ANSWER2"],
        tools=[ToolUse("write", arguments, "success", "line\n" * 500 + "RESULT")],
        steps=[StepDetail(name="plan", state="failed", output="OUTPUT", reason="REASON")],
        checks=[CheckResult("command: pytest", False, PYTEST)],
        calls=[
            WireCall(request={"messages": first}, status=200, response=json.dumps(chunk)),
            call({"messages": [*first, {"role": "tool"}]}, "ANSWER1"),
            call({"messages": third}, "ANSWER2"),
        ],
    )
    refused = WireCall(request={"messages": first}, status=503, response="OVERLOADED")
    details = [passed, TrialDetail(prompts=["Go."], answer="", calls=[refused])]
    trials = [trial(1, "a", "failed"), trial(1, "a", "error", repeat=1, reason="HTTP 503")]
    text = report(run(trials, lambda made: details[made.repeat]), *options).stdout
    expected = (
        "PROMPT1 BETWEEN ARGUMENT RESULT ANSWER1 PROMPT2 ANSWER2 OUTPUT REASON FIRST OVERLOADED"
    )
    assert re.findall(expected.replace(" ", "|"), text) == expected.split()
    assert arguments["content"] in text
    assert ASSERTION in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_stands_alone_in_light_and_dark(odd):
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(java_script_enabled=False, viewport={"width": 400, "height": 800})
        page.set_content(render_report(odd, "html"))
        assert page.locator("script, img, [src], a:not([href^='#task-'])").count() == 0
        for link in ("td a", "summary a"):
            page.evaluate("document.querySelector('.tasks details').open = false")
            page.locator(link).first.click()
            page.locator(":target .entry").first.wait_for(state="visible", timeout=5000)
        assert "<img src=x>" in page.locator(".sides").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        light = page.evaluate("getComputedStyle(document.body).color")
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).color") != light
