"""The workflows view, in Chromium."""

import pytest
from playwright.async_api import expect

from babi_common.settings import Rule
from tests.support.browser import button, needs_chromium
from tests.support.provider import Stream, chunk

pytestmark = needs_chromium

MARKUP = "<img src=x onerror=top.ran=1>"
FLOW = """
steps:
  echo: {run: "echo {{ input }}"}
  never: {when: "false", prompt: Never.}
  count: {needs: echo, run: "echo {{ round }}", until: count == "2", max_rounds: 3}
  write: {needs: [count, never], approval: true, prompt: "Write {{ echo }}"}
  check: {needs: write, run: cat missing.txt}
  inner: {needs: check, flow: inner.yml}
output: write
"""
INNER = "steps: {risky: {run: exit 3, on_failure: spare}, spare: {run: touch asked}}"


@pytest.fixture
def settings(settings):
    rules = (Rule("allow", "shell_command"), Rule("ask", "shell_command", "touch *"))
    return settings.replace(sandbox="off", permissions=rules)


def node(page, name):
    return page.locator(f".flow-run [data-step='{name}']")


async def test_a_workflow_is_run_approved_stopped_and_resumed(page, provider, workspace):
    files = {"main.yaml": FLOW, "inner.yml": INNER, "bad.yaml": "steps: {a: {needs: b}}"}
    for name, text in (files | {"other.yaml": "jobs: {}"}).items():
        (workspace / name).write_text(text)
    provider.play(Stream([chunk({"content": "Half "})], "stall"), "**Written.**")
    await page.get_by_role("link", name="Workflows").click()
    await expect(page.locator(".starter .suggestions button")).to_have_text(sorted(files))
    await button(page, "bad.yaml").click()
    await expect(page.locator(".starter .problem")).to_contain_text("bad.yaml:1")
    await button(page, "main.yaml").click()
    await expect(page.locator(".starter .node")).to_have_count(8)
    await page.locator(".starter").get_by_label("Input").fill(MARKUP)
    await button(page, "Run").dblclick()

    step, title = page.get_by_role("region", name="Step"), page.locator(".flow-run h1")
    await expect(node(page, "write")).to_contain_text("needs approval")
    await expect(node(page, "count")).to_contain_text("done · round 2 of 3")
    await expect(node(page, "never")).to_contain_text("skipped")
    await expect(page.locator(".flow-run .graph path")).to_have_count(6)
    await expect(page.locator(".approvals pre")).to_have_text(f"Write {MARKUP}")
    await button(page, "Edit").click()
    async with page.expect_response("**/draft?*"):
        await page.get_by_label("The prompt").fill("Write less")
    await page.reload()
    await expect(page.get_by_label("The prompt")).to_have_value("Write less")
    await page.locator(".approvals .primary").click()
    await expect(step.locator(".transcript .prose")).to_have_text("Half")

    other = await page.context.new_page()
    await other.goto(page.url)
    await expect(other.locator(".step .transcript .prose")).to_have_text("Half")
    await button(other, "Stop").click()
    await expect(node(page, "write")).to_contain_text("stopped")
    await expect(node(page, "check")).to_contain_text("not run")
    await other.close()

    await button(page, "Resume").click()
    await expect(page.get_by_label("The prompt")).to_have_value("Write less")
    await page.locator(".approvals .primary").click()
    await expect(title).to_have_text("main.yaml failed")
    await expect(step.locator(".failure")).to_contain_text("missing.txt: No such file")
    (workspace / "missing.txt").touch()
    await button(page, "Resume").click()
    await expect(page.locator(".approvals")).to_contain_text("In the step inner/spare")
    await button(page, "Allow once").click()
    await expect(title).to_have_text("main.yaml done")
    await expect(node(page, "inner/risky")).to_contain_text("failed")
    await expect(step.locator(".output strong")).to_have_text("Written.")
    await step.get_by_text("Its work").click()
    await expect(step.locator(".transcript")).to_contain_text("Stopped.")
    first, _ = provider.requests
    assert first["messages"][-1]["content"] == "Write less"

    await node(page, "echo").click()
    await page.set_viewport_size({"width": 390, "height": 844})
    await page.reload()
    await expect(step.locator(".output")).to_have_text(MARKUP)
    assert await page.locator("#flows .main").evaluate("box => box.scrollWidth") <= 390
    await page.get_by_role("button", name="Workflow runs").click()
    await expect(page.locator("#flow-runs li")).to_have_count(1)
    page.once("dialog", lambda dialog: dialog.accept())
    await button(page, "Delete").click()
    await expect(page.locator("#flow-runs li")).to_have_count(0)
    assert await page.evaluate("top.ran") is None
