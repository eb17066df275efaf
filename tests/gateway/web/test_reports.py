"""The reports view, in Chromium: the list, what changed, the report's tables, and a bench."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from babi_bench.runs.folder import DETAILS, MANIFEST, TRIALS, RunFolder
from tests.support.browser import button, needs_chromium
from tests.support.provider import Stream
from tests.support.runs import trial, write_run

pytestmark = needs_chromium

MARKUP = "<img src=x onerror=top.ran=1>"
NAMES = [f"{name}{kind}" for kind in ("", ":stock") for name in ("native", "langgraph", "pydantic")]


def save(runs, name, outcome="passed", day=1, **manifest):
    trials = [trial(task, "native", outcome) for task in range(8)]
    write_run(runs / name, trials, created=f"2027-01-{day:02}T12:00:00+00:00", **manifest)


async def test_runs_are_found_compared_and_read_on_a_phone(page, settings):
    runs, report = settings.home / "runs", page.frame_locator("#report")
    for number in range(110):
        save(runs, f"filler-{number}")
    own = {"suites": [f"/a/long/way/down/{'to/' * 30}{MARKUP}.yaml"], "model_kind": "live"}
    save(runs, "before #1", day=2, **own)
    save(runs, "after 100%", "failed", day=3, **own)
    for file in (MANIFEST, TRIALS, DETAILS):
        save(runs, f"bad-{file}")
        (runs / f"bad-{file}" / file).write_text("{\n")
    cells = [(f"quirk-{n}", name, "stock" in name) for n in range(30) for name in NAMES]
    verdicts = {False: ("passed", "right"), True: ("failed", "silently wrong")}
    faults = [trial(t, n, verdicts[bad][0], verdict=verdicts[bad][1]) for t, n, bad in cells]
    write_run(runs / "faults", faults)

    await page.get_by_role("link", name="Reports").click()
    rows, search = page.locator("#runs li"), page.get_by_label("Filter the runs")
    await expect(rows.first).to_have_text(
        re.compile(rf"^{MARKUP}.yamlJan 3, 2027, .* · m0/8 passed · 8 failedafter 100%$")
    )
    await expect(report.locator("header p")).to_contain_text(f"{MARKUP}.yaml, 8 tasks")
    await expect(rows).to_have_count(100)
    await button(page, "Show more").click()
    await expect(rows).to_have_count(116)

    await search.fill("BAD-")
    for file in (MANIFEST, TRIALS, DETAILS):
        await rows.get_by_role("link", name=f"bad-{file}").click()
        await expect(report.locator("main")).to_contain_text(f"bad-{file}/{file}")
        await expect(report.locator(".headline")).to_have_text("This report cannot be shown.")

    await search.fill("onerror")
    await page.get_by_label("Compare after 100%").check()
    await page.get_by_label("Compare before #1").check()
    await page.reload()
    await expect(report.locator(".headline")).to_contain_text("regression")
    await expect(report.locator("header p")).to_have_text("from before #1 to after 100%")
    await page.get_by_role("link", name="Swap").click()
    await expect(report.locator(".headline")).to_contain_text("Improved")

    await page.evaluate("location.hash = '#reports/faults'")
    matrix = report.locator(".matrix")
    last = matrix.locator("td").last
    await last.scroll_into_view_if_needed()
    await matrix.evaluate("box => box.scrollIntoView()")
    await expect(matrix.locator("th").last).to_be_in_viewport()
    await page.set_viewport_size({"width": 390, "height": 844})
    await last.scroll_into_view_if_needed()
    await expect(matrix.locator("td.key").last).to_be_in_viewport()
    label = await last.evaluate("cell => getComputedStyle(cell, '::before').content")
    assert label == f'"{NAMES[-1]}"'
    assert await matrix.evaluate("box => box.scrollWidth <= box.clientWidth")
    times = report.locator(".scroll", has_text="peak MB")
    await times.locator("td").last.scroll_into_view_if_needed()
    await expect(times.locator("td.key").last).to_be_in_viewport()
    assert await report.locator("html").evaluate("page => page.scrollWidth") <= 390
    assert await page.evaluate("top.ran") is None


@pytest.fixture
def settings(settings):
    return settings.replace(sandbox="off")


async def test_a_bench_starts_once_outlives_a_reload_and_stops(page, provider, settings):
    provider.play(Stream([], "stall"))
    await page.get_by_role("link", name="Reports").click()
    form = page.locator(".bench form")
    await expect(form.get_by_label("Model")).to_be_disabled()
    await form.get_by_label("Suite").select_option("coding")
    await form.get_by_label("Backend").select_option("native")
    await form.get_by_label("First tasks only").fill("1")
    await button(page, "Start").dblclick()
    await expect(page.frame_locator("#report").locator("table").first).to_contain_text("1/1")
    await expect(page.locator("#runs li")).to_have_text(re.compile("scripted1/1 passed"))
    assert provider.requests == []

    await page.get_by_text("Run a bench").click()
    await form.get_by_label("Model").select_option("live")
    await button(page, "Start on test-model").click()
    await expect(page.locator(".progress")).to_be_visible()
    await page.reload()
    await expect(page.locator(".progress")).to_contain_text("0 of 1 trial")
    await expect(page.locator("#runs li").first).to_contain_text("test-modelrunning")
    async with asyncio.timeout(30):
        while not provider.requests:
            await asyncio.sleep(0.05)
    await button(page, "Stop").click()
    for _ in ("live", "after a reload"):
        await expect(page.locator(".bench")).to_contain_text("The last bench was stopped.")
        await expect(page.locator("#runs li").first).to_contain_text("stopped early")
        await page.reload()
    stopped = {RunFolder(path).manifest.stopped for path in (settings.home / "runs").iterdir()}
    assert stopped == {"", "It was interrupted."}
