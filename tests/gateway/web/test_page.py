"""The page, in Chromium. Each test is a walk through one part, since a browser is slow to start."""

import asyncio

import pytest
from playwright.async_api import expect

from babi_common.agent.context import ToolOutput
from babi_common.messages import Message
from babi_common.session.memory import memory_path
from babi_common.settings import Rule
from babi_common.tools.definition import tool
from babi_gateway.http.feed import Feed
from tests.support.browser import button, needs_chromium, say
from tests.support.gateway import TOKEN
from tests.support.provider import Failure, Stream, call, chunk, reply

pytestmark = needs_chromium

SCRIPT = "<script>top.ran = true</script>"
SVG = f'<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30">{SCRIPT}</svg>'


@tool(read_only=True)
async def exhibit(what: str) -> ToolOutput:
    """Gives what the image and GitHub tools give."""
    repository = {"name": SCRIPT, "url": "javascript:top.ran=true", "stars": 1200, "forks": 3}
    shown = {"image": "a.svg"} if what == "image" else {"repositories": [repository]}
    return ToolOutput(SCRIPT, shown)


@pytest.fixture
def settings(settings):
    return settings.replace(permissions=(Rule("ask", "write_file", "asked*"),))


async def test_a_turn_shows_its_work_and_the_files_follow(page, provider, workspace, settings):
    (workspace / "a.py").write_text("tea = 1\n")
    await button(page, "Refresh files").click()
    await page.locator("#tree").get_by_text("a.py").click()
    await expect(page.locator("#preview .t-mi")).to_have_text("1")
    provider.play(
        reply("", call("edit_file", file_path="a.py", old_text="1", new_text="2"), reasoning="Hm."),
        call("write_file", file_path="src/新.py", content="x = 1\n"),
        "It is **two**:\n\n```python\ndef two(): ...\n```",
    )
    await page.get_by_label("Backend", exact=True).select_option("langgraph")
    await say(page, "Make it two.")
    await expect(page.locator("#preview .t-mi")).to_have_text("2")
    await expect(page.locator("#tree").get_by_text("新.py")).to_be_visible()
    for _ in ("live", "stored"):
        usage = "langgraph · test-model · 3 steps · 30 tokens in, 15 out"
        await expect(page.locator(".usage")).to_have_text(usage)
        await expect(page.locator(".prose strong")).to_have_text("two")
        await expect(page.locator(".prose .t-k")).to_have_text("def")
        await expect(page.locator(".diff .removed")).to_have_text("-tea = 1")
        await expect(page.locator(".reasoning:not([open]) > div")).to_have_text("Hm.")
        await page.reload()
    assert TOKEN not in page.url

    await button(page, "Memory").click()
    await page.get_by_role("textbox", name="Memory").fill("Likes tea.")
    await button(page, "Save").click()
    await expect(page.locator("#preview")).to_contain_text("Saved.")
    assert memory_path(settings).read_text() == "Likes tea."

    page.on("dialog", lambda dialog: dialog.accept())
    await button(page, "Delete Make it two.").click()
    await expect(page.locator("#welcome")).to_be_visible()
    await expect(page.locator("#sessions li")).to_have_count(0)


async def test_a_reload_in_mid_turn_loses_nothing_and_a_turn_can_be_stopped(page, provider):
    go_on = asyncio.Event()
    provider.play(
        "First answer.",
        Stream([chunk({"content": "Withdrawn"})], "cut"),
        reply("Looking.", call("glob_files", pattern="*")),
        Stream([chunk({"content": "one"}), go_on, chunk({"content": " two"}, "stop")]),
        Stream([chunk({"content": "Half"})], "stall"),
        Failure(400, "No such thing."),
    )
    await say(page, "First.")
    await say(page, "Second.")
    await expect(page.locator(".prose")).to_have_text(["First answer.", "Looking.", "one"])
    await page.get_by_label("Message").fill("A draft")
    await page.reload()
    await expect(page.locator(".prose")).to_have_text(["First answer.", "Looking.", "one"])
    await expect(page.get_by_label("Message")).to_have_value("A draft")
    go_on.set()
    await expect(page.locator(".prose")).to_have_text(["First answer.", "Looking.", "one two"])
    await expect(page.locator(".user")).to_have_text(["First.", "Second."])
    await expect(page.locator(".card")).to_have_count(1)

    await say(page, "Third.")
    await expect(page.locator(".prose").last).to_have_text("Half")
    await button(page, "Stop").click()
    await expect(page.locator(".note").last).to_have_text("Stopped.")
    await say(page, "Fourth.")
    for _ in ("live", "after a reload"):
        await expect(page.locator(".failure")).to_contain_text("No such thing.")
        await page.reload()


async def test_a_long_session_opens_at_its_end_and_a_dropped_stream_is_picked_up(
    page, provider, native_agent, workspace, monkeypatch
):
    async with native_agent.runner.store.hold("long", workspace) as session:
        for number in range(150):
            session.messages.append(Message("user", f"Question {number}"))
            session.messages.append(Message("assistant", f"Answer **{number}**"))
    await page.evaluate("location.hash = '#chat/long'")
    await expect(page.locator(".prose strong").last).to_be_in_viewport()
    await expect(page.locator(".user")).to_have_count(50)
    await page.get_by_role("button", name="Show earlier").click()
    await expect(page.locator(".prose strong")).to_have_text([str(n) for n in range(150)])

    read = Feed.read

    async def drop_at_two(feed, after=0):
        monkeypatch.setattr(Feed, "read", read)
        async for frames in read(feed, after):
            if b" two" in frames:
                raise ConnectionError
            yield frames

    monkeypatch.setattr(Feed, "read", drop_at_two)
    go_on = asyncio.Event()
    provider.play(Stream([chunk({"content": "one"}), go_on, chunk({"content": " two"}, "stop")]))
    await say(page, "Count.")
    await expect(page.locator(".prose").last).to_have_text("one")
    go_on.set()
    await expect(page.locator(".prose").last).to_have_text("one two")
    await expect(page.locator(".user")).to_have_count(151)


async def test_plans_and_calls_are_approved(page, provider, workspace):
    provider.play(
        call("submit_plan", steps=["Boil", "Pour"]),
        [call("write_file", file_path=f"asked\u202e{n}", content="x") for n in (1, 2)],
        "Done.",
    )
    await page.get_by_label("Plan first").check()
    await say(page, "Make tea.")
    await button(page, "Edit").click()
    await page.get_by_label("The plan").fill("1. Boil\n2. Wait\n3. Pour")
    await button(page, "Approve").click()
    await expect(page.locator("#todos li")).to_have_text(["Boil", "Wait", "Pour"])
    await expect(page.get_by_label("Plan first")).not_to_be_checked()

    await page.reload()
    await expect(page.locator(".approval .diff .name").last).to_contain_text("asked\\u202e1")
    await expect(page.locator(".card .state").last).to_have_text("waiting")
    await button(page, "Allow once").click()
    await expect(page.locator(".approval .diff .added")).to_have_text(["+x", "+x"])
    await page.get_by_label("Reason for refusing").fill("One is enough.")
    await expect(button(page, "Deny")).to_be_enabled()
    await page.keyboard.press("Enter")
    await expect(page.locator(".prose").last).to_have_text("Done.")
    assert "One is enough." in provider.requests[-1]["messages"][-1]["content"]
    assert [path.name for path in workspace.iterdir()] == ["asked\u202e1"]


async def test_what_models_and_files_hold_stays_inert(page, provider, workspace, native_agent):
    native_agent.runner.tools = [exhibit]
    (workspace / "a.svg").write_text(SVG)
    (workspace / "<b>.html").write_text(SCRIPT)
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    provider.play(
        [call("exhibit", what="image"), call("exhibit", what="repositories")],
        f"{SCRIPT} ![chart]({provider.root}/leak.png) [go](javascript:top.ran=true)",
    )
    await say(page, SCRIPT)
    await expect(page.locator(".prose")).to_contain_text(f"{SCRIPT} chart")
    await expect(page.locator(".repository")).to_contain_text(f"{SCRIPT}★ 1,200 · 3 forks")
    await expect(page.locator('[href^="javascript"]')).to_have_count(0)
    await page.locator(".card .picture").click()
    await expect(page.locator("#lightbox img")).to_have_js_property("naturalWidth", 40)
    await page.keyboard.press("Escape")
    await page.locator("#tree").get_by_text("<b>.html").click()
    await expect(page.locator("#preview .source")).to_contain_text(SCRIPT)
    assert await page.evaluate("top.ran") is None
    assert not [url for url in fetched if url.startswith(provider.root)]

    await page.goto(next(url for url in fetched if "/image" in url))
    assert await page.evaluate("[document.contentType, top.ran]") == ["image/svg+xml", None]


async def test_the_keyboard_the_theme_a_phone_and_signing_in(page, provider):
    provider.play("word" * 200 + "\n\n```\n" + "code " * 200 + "\n```")
    box = page.get_by_label("Message")
    await expect(box).to_be_focused()
    await page.keyboard.type("ni hao")
    await box.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    await box.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    await page.keyboard.press("Shift+Enter")
    await page.keyboard.type("你好")
    await page.keyboard.press("Enter")
    await expect(page.locator(".prose pre")).to_be_visible()
    assert [r["messages"][-1]["content"] for r in provider.requests] == ["ni hao\n你好"]

    body, light, dark = page.locator("body"), "rgb(255, 255, 255)", "rgb(23, 24, 29)"
    await page.emulate_media(color_scheme="dark")
    await expect(body).to_have_css("background-color", dark)
    await button(page, "Theme: system").click()
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.reload()
    await expect(body).to_have_css("background-color", light)
    await expect(page.locator(".prose pre")).to_be_visible()
    for part in ("html", "#chat-scroll"):
        assert await page.locator(part).evaluate("part => part.scrollWidth") == 360
    await expect(page.locator("#sessions")).to_be_hidden()
    await button(page, "Sessions and files").click()
    await expect(page.locator("#sessions")).to_be_visible()

    await page.context.clear_cookies()
    await page.reload()
    await page.get_by_label("Token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.locator("#sign-in-problem")).to_have_text("That is not the token.")
    await page.get_by_label("Token").fill(TOKEN)
    await page.keyboard.press("Enter")
    await expect(page.locator(".prose pre")).to_be_visible()
