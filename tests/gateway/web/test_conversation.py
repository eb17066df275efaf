"""A conversation shows what happened, in any tab, and does only what the user meant."""

import asyncio
import base64

import pytest
from playwright.async_api import expect

from babi_common.errors import UnreachableError
from babi_common.messages import Call, Message
from babi_common.session.records import TurnRecord
from babi_common.settings import Rule
from tests.support.browser import button, needs_chromium, say
from tests.support.definitions import write
from tests.support.media import picture
from tests.support.provider import Failure, Stream, call, chunk

pytestmark = needs_chromium

PASTE = """(box, data) => {
  const clipboardData = new DataTransfer();
  clipboardData.items.add(new File([Uint8Array.from(data)], "shot.png"));
  box.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
}"""
DROP = """(target) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File(["x"], "a.txt"));
  target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
SET_HIDDEN = """(value) => {
  Object.defineProperty(document, "hidden", { value, configurable: true });
  document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
}"""


@pytest.fixture
def settings(settings):
    return settings.replace(permissions=(Rule("ask", "write_file", "asked*"),))


async def click_again(page, target):
    """As the second click of a double click, however late the first's effect has come."""
    await expect(target).to_be_enabled()
    await target.hover()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)


async def test_two_tabs_show_and_control_one_session(page, provider, gateway, settings, workspace):
    write(settings.home / "agents/helper.md", "---\ndescription: Helps\n---\nHelp.")
    provider.play(
        Stream([chunk({"content": "Half"})], "stall"),
        [call("write_file", file_path=f"asked{n}", content="x") for n in (1, 2)],
        call("delegate", tasks=[{"agent": "helper", "task": "Look."}]),
        "It is there.",
        Failure(400, "No such thing."),
        Failure(429, headers={"Retry-After": "30"}),
    )
    await page.get_by_label("Message").fill("First.")
    await button(page, "Send").click()
    await expect(page.locator(".prose")).to_have_text("Half")
    await click_again(page, button(page, "Stop"))
    other = await page.context.new_page()
    await other.goto(page.url)
    await button(other, "Stop").click()

    await say(page, "Second.")
    await button(other, "Allow once").click()
    await expect(other.locator(".approval")).to_have_count(2)
    await click_again(other, button(other, "Allow once"))
    await page.get_by_label("Reason for refusing").fill("One is enough.")
    for hidden in (True, False):  # It drops its stream meanwhile, and gets the turn again.
        await page.evaluate(SET_HIDDEN, hidden)
    await button(page, "Deny").click()
    await other.reload()
    for tab in (page, other):
        await expect(tab.locator(".failure")).to_contain_text("No such thing.")
        await expect(tab.locator(".prose")).to_have_text(["Half", "It is there."])
        await expect(tab.locator(".transcript > .note")).to_have_text("Stopped.")
        verdicts = ["Approved.", "Refused. One is enough."]
        await expect(tab.locator(".approval > p.muted")).to_have_text(verdicts)
        await expect(tab.locator(".card .usage")).to_contain_text("10 tokens in")
        await expect(tab.locator(".usage").last).to_contain_text("30 tokens in")
    assert [path.name for path in workspace.iterdir()] == ["asked1"]

    await button(page, "Try again").click()
    await expect(other.locator(".transcript > .note").last).to_contain_text("Trying again within")
    await button(page, "Stop").click()
    await expect(other.locator(".transcript > .note").nth(1)).to_contain_text(
        "Retry, with a wait of 3"
    )
    provider.play("At last.")
    await button(other, "Continue").click()
    await expect(page.locator(".prose").last).to_have_text("At last.")
    await expect(page.locator(".user")).to_have_text(["First.", "Second."])
    await expect(button(page, "Send")).to_be_visible()

    await gateway.call("DELETE", f"/api/sessions/{page.url.rpartition('/')[2]}")
    await expect(other.locator(".failure").last).to_contain_text("has been deleted")
    await say(other, "Third.")
    await expect(other.locator("#toast")).to_contain_text("has been deleted")
    await expect(other.get_by_label("Message")).to_have_value("Third.")
    assert (await gateway.get("/api/sessions"))["sessions"] == []


async def test_an_outage_is_told_and_a_lost_call_shows_once(
    page, provider, native_agent, workspace, monkeypatch
):
    async def fail(*_query):
        raise UnreachableError("No database.")

    store = native_agent.runner.store
    async with store.hold("s", workspace) as session:
        session.turns.append(TurnRecord(0, 1.0, "native", "m"))
        pay = Call("c", "shell_command", '{"command": "pay"}')
        session.messages += [Message("user", "Pay."), Message("assistant", calls=(pay,))]
    with monkeypatch.context() as patch:
        patch.setattr(store.database, "read", fail)
        await page.evaluate("location.hash = '#chat/s'")
        await expect(page.locator("#away")).to_have_text("No database. Trying again…")
    provider.play("Unknown.")
    await button(page, "Try again").click()
    await expect(page.locator(".prose")).to_have_text("Unknown.")
    await expect(page.locator(".aside").last).to_contain_text("its outcome is unknown")
    await expect(page.locator(".card")).to_have_count(1)
    await expect(page.locator("#away")).to_be_hidden()


async def test_plan_mode_and_a_plans_edits_are_kept(page, provider, gateway):
    provider.play("Hello.", lambda _: call("submit_plan", steps=["Boil"]))
    mode, plan = page.get_by_label("Plan first"), page.get_by_label("The plan")
    await mode.check()
    await page.reload()
    await say(page, "Hi.")
    await expect(page.locator(".usage")).to_be_visible()
    await expect(mode).to_be_checked()
    path = f"/api/sessions/{page.url.rpartition('/')[2]}"
    await gateway.call("PUT", f"{path}/plan", {"planning": False})
    await expect(mode).not_to_be_checked()

    await mode.check()
    await say(page, "Plan.")
    await button(page, "Edit").click()
    await plan.fill("")
    await button(page, "Approve").click()
    await expect(page.locator(".approval .problem")).to_contain_text("has no steps")
    await expect(page.locator(".approval")).not_to_contain_text("Approved")
    async with page.expect_response("**/draft?*"):
        await plan.fill("1. Pour")
    await page.reload()
    await expect(plan).to_have_value("1. Pour")
    await expect(mode).to_be_checked()

    await button(page, "Stop").click()
    await expect(page.locator(".approval")).to_contain_text(
        "Pour Not answered.", use_inner_text=True
    )
    await button(page, "Continue").click()
    await expect(plan).to_have_value("1. Pour")
    provider.play("Poured.")
    await button(page, "Approve").click()
    await expect(page.locator("#todos li")).to_have_text(["Pour"])
    await expect(mode).not_to_be_checked()


async def test_an_image_live_output_long_code_and_undo(page, provider, workspace):
    (workspace / "a.txt").write_text("old\n")
    command = "echo new >a.txt; echo b >b.txt; echo $((6*7)); until [ -e go ]; do sleep .05; done"
    code, go_on = [f"n{n} = {n}\n" for n in range(200)], asyncio.Event()
    start, rest = "```python\n" + "".join(code[:100]) + "n", "".join(code[100:])[1:] + "```"
    items, end = "".join(f"\n{n}. Item" for n in range(1, 101)), asyncio.Event()
    parts = [chunk({"content": start}), go_on, chunk({"content": rest + items}), end]
    provider.play(
        call("shell_command", command=f"{command}; rm go"), Stream([*parts, chunk({}, "stop")])
    )
    await page.locator("#sidebar").evaluate(DROP)
    await button(page, "Remove a.txt").click()
    await page.get_by_label("Message").evaluate(PASTE, list(picture((30, 20))))
    await expect(page.locator(".attachments canvas")).to_be_visible()
    await page.get_by_label("Message").press("Enter")
    await expect(page.locator(".card[data-state=running] pre").last).to_have_text("42")
    sent = provider.requests[0]["messages"][-1]["content"][-1]["image_url"]["url"]
    assert base64.b64decode(sent.partition(",")[2]) == picture((30, 20))
    await expect(page.locator(".attachments li")).to_have_count(0)

    (workspace / "go").touch()
    await expect(page.locator(".prose pre")).to_have_text(["".join(code[:100]), "n"])
    go_on.set()
    await expect(page.locator(".prose li")).to_have_text(["Item"] * 100)
    end.set()
    await expect(page.locator(".prose pre")).to_have_text(["".join(code)])

    await page.reload()
    await expect(page.locator(".user img")).to_have_js_property("naturalWidth", 30)
    await page.get_by_text("2 files changed").click()
    await expect(page.locator(".changes .added")).to_have_text(["+new", "+b"])
    (workspace / "b.txt").write_text("mine\n")
    await button(page, "Undo").click()
    await expect(page.locator(".aside")).to_contain_text("Babi told the model: Undid part of")
    await click_again(page, button(page, "Redo"))
    await expect(page.locator(".changes .note")).to_contain_text("b.txt stays as it is")
    assert [(workspace / name).read_text() for name in ("a.txt", "b.txt")] == ["old\n", "mine\n"]
    await button(page, "Redo").click()
    await expect(page.locator(".aside").last).to_contain_text("Redid turn 1")
    assert (workspace / "a.txt").read_text() == "new\n"
    await expect(page.locator(".user")).to_have_count(1)
