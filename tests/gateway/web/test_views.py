"""The page's comparisons, side panes and frame, in Chromium. Each test is a walk through one."""

import asyncio
from contextlib import AsyncExitStack

from playwright.async_api import expect

from babi_common.backends import backend_names
from babi_common.messages import Message
from babi_common.runner import Runner
from babi_common.session.memory import memory_path, write_memory_file
from tests.support.browser import button, needs_chromium, open_page, say
from tests.support.gateway import TOKEN, gateway_for
from tests.support.provider import Failure, Stream, call, chunk

pytestmark = needs_chromium

UNREPORTED = Stream([chunk({"content": "Made."}, "stop"), b"data: [DONE]\n\n"])


async def another_tab(page):
    async with page.context.expect_page() as opened:
        await page.evaluate("open('/', '_blank', 'noopener')")
    return await opened.value


async def compare(page, prompt):
    await say(page, prompt)
    await expect(page.locator("#compare-prompt")).to_have_text(prompt)


def after_a_call(first, then):
    return lambda body: then if body["messages"][-1]["role"] == "tool" else first


async def test_a_comparison_can_always_be_found_and_stopped(
    native_agent, provider, workspace, monkeypatch
):
    imported, ready = asyncio.Event(), Runner.ready

    async def slow_import(runner, name):
        if name != "native":
            await imported.wait()
        return await ready(runner, name)

    monkeypatch.setattr(Runner, "ready", slow_import)
    write = call("write_file", file_path="new.txt", content="x\n")
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(AsyncExitStack())
        gateway = await server.enter_async_context(gateway_for(native_agent.runner))
        page = await stack.enter_async_context(open_page(f"{gateway.url}/#token={TOKEN}"))
        states, every = page.locator(".lane .status"), len(backend_names())
        await page.get_by_role("link", name="Compare").click()
        await page.get_by_label("Prompt to compare").fill("Too early.")
        await button(page, "Compare").dblclick()
        for _ in ("live", "after a reload"):
            await expect(states).to_have_text(["preparing"] * every)
            await page.reload()
        quiet = await gateway.follow(f"/api/sessions/{page.url.rpartition('/')[2]}")
        assert quiet.response.status == 200
        first_bytes = await asyncio.wait_for(quiet.response.content.readline(), 10)
        assert first_bytes.startswith(b":")  # Without them, Firefox would show no column.
        await button(page, "Stop").click()
        await expect(states).to_have_text(["stopped"] * every)
        await expect(page.locator("#comparisons li")).to_contain_text(["stopped"])
        assert provider.requests == []

        imported.set()
        provider.play(after_a_call(write, "Made."))
        await compare(page, "Make it.")
        for backend in backend_names():
            lane = page.get_by_role("region", name=backend)
            await expect(lane.locator(".prose")).to_have_text("Made.")
            await expect(lane.locator("footer")).to_contain_text("Tokens in20Out10Tool calls1")
            await expect(lane.locator("footer .card")).to_contain_text("addednew.txt")

        for backend in set(backend_names()) - {"native"}:
            await page.locator("#contestants").get_by_label(backend).uncheck()
        (workspace / "run.sh").touch(0o644)
        provider.play(after_a_call(call("shell_command", command="chmod 755 run.sh"), UNREPORTED))
        await compare(page, "Let it run.")
        await expect(page.locator(".lane footer")).to_contain_text("run.sh100644 → 100755")
        await expect(page.locator(".lane footer")).to_contain_text("Tokens inunknown")

        provider.play(Failure(400, "No such thing."))
        await compare(page, "Fail.")
        await expect(states).to_have_text(["failed"])
        await expect(page.locator(".lane")).to_have_css("border-top-color", "rgb(194, 47, 61)")

        provider.play(after_a_call(write, Stream([chunk({"content": "Half"})], "stall")))
        await compare(page, "Stall.")
        await expect(page.locator(".prose")).to_have_text("Half")
        other = await another_tab(page)
        await other.get_by_role("link", name="Compare running").click()
        await other.get_by_role("link", name="Stall.").click()
        await button(other, "Stop").click()
        await expect(states).to_have_text(["stopped"])
        await expect(page.locator(".lane footer")).to_contain_text("addednew.txt")
        other.on("dialog", lambda dialog: dialog.accept())
        await button(other, "Delete Stall.").click()
        await expect(other.locator("#compare-welcome")).to_be_visible()
        await other.close()
        await expect(page.locator("#compare-welcome")).to_be_visible()

        await compare(page, "Outlive the server.")
        await expect(page.locator(".prose")).to_have_text("Half")
        await server.aclose()
        await expect(page.locator("#away")).to_be_visible()
        port = int(gateway.url.rpartition(":")[2])
        await server.enter_async_context(gateway_for(native_agent.runner, port=port))
        await expect(page.locator("#away")).to_be_hidden()
        await page.reload()
        await expect(page.locator(".prose")).to_have_text("Half")
        await expect(page.locator(".lane .note")).to_have_text("Stopped. The server was shut down.")
        results = ["stopped", "1 of 1 failed", "done", "done", "stopped"]
        await expect(page.locator("#comparisons li")).to_contain_text(results)
        await expect(page.locator("#comparisons li")).to_have_count(len(results))


async def test_no_edit_of_the_memory_is_lost_and_no_note_is_erased(page, settings):
    box, status = page.get_by_role("textbox", name="Memory"), page.locator("#preview [role=status]")
    write_memory_file(settings, "- Old\n")
    await button(page, "Memory").click()
    await expect(box).to_have_value("- Old\n")
    await box.fill("- Mine\n")
    await button(page, "Skills").click()
    await button(page, "Memory").click()
    write_memory_file(settings, "- Old\n- The agent's\n")
    await page.reload(wait_until="networkidle")  # So that the next request is the one to save.
    await expect(box).to_have_value("- Mine\n")
    await expect(status).to_contain_text("The memory has changed")

    async def refuse(route):
        await route.fulfill(status=503, json={"message": "No database."})

    await page.route("**/api/memory?*", refuse, times=1)
    await button(page, "Save").click()
    await expect(status).to_have_text("Not saved. No database.")

    async def type_meanwhile(route):
        await box.fill("- Mine\n- Later\n")
        await route.continue_()

    await page.route("**/api/memory?*", type_meanwhile, times=1)
    await box.press("Control+s")
    await expect(status).to_contain_text("Unsaved edits.")
    await expect(box).to_have_value("- Mine\n- Later\n")
    await box.press("Control+s")
    await expect(status).to_have_text("Saved. What was changed meanwhile is kept.")
    assert memory_path(settings).read_text() == "- Mine\n- Later\n- The agent's\n"

    write_memory_file(settings, "- Mine\n- Later\n- The agent's\n- Unseen\n")
    page.on("dialog", lambda dialog: dialog.accept())
    await button(page, "Clear").click()
    await expect(box).to_have_value("- Unseen\n")


async def test_sessions_files_and_skills_are_found_on_a_phone_by_keyboard(
    page, gateway, native_agent, settings, workspace
):
    for number in range(205):
        async with native_agent.runner.store.hold(f"s{number}", workspace) as session:
            session.messages.append(Message("user", f"Task {number}" if number else "The 茶 one"))
    folder = workspace / "a-long-folder" / ("deep/" * 12)
    folder.mkdir(parents=True)
    (folder / "needle.py").write_text("tea = 1\n")
    (settings.home / "skills/brew").mkdir(parents=True)
    (settings.home / "skills/brew/SKILL.md").write_text("---\ndescription: Tea\n---\n<b>Boil.</b>")
    await page.set_viewport_size({"width": 390, "height": 800})
    await page.reload()
    menu, rows = button(page, "Sessions and files"), page.locator("#sessions li")
    await menu.press("Enter")
    for count in (200, 205):
        await button(page, "Show older").press("Enter")
        await expect(rows).to_have_count(count)
    await expect(page.get_by_role("link", name="Task 4", exact=True)).to_be_focused()
    await gateway.call("DELETE", "/api/sessions/s204")
    await expect(rows).to_have_count(204)
    await expect(page.get_by_role("link", name="Task 4", exact=True)).to_be_focused()
    await page.get_by_label("Find a session").fill("茶")
    await expect(rows).to_have_text(["The 茶 one"])
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(page.locator(".user")).to_have_text("The 茶 one")
    await expect(page.get_by_label("Message")).to_be_focused()

    await menu.click()
    await page.get_by_label("Find a file").fill("deep NEEDLE")
    await expect(page.locator("#tree").get_by_text("needle.py")).to_be_in_viewport(ratio=1)
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(page.locator("#preview .source")).to_contain_text("tea = 1")
    await page.keyboard.press("Escape")
    await expect(menu).to_be_focused()

    await menu.click()
    await button(page, "Skills").click()
    await page.locator(".skill summary").press("Enter")
    await expect(page.locator(".skill pre")).to_have_text("<b>Boil.</b>")
    for part in ("html", "header nav"):
        assert await page.locator(part).evaluate("part => part.scrollWidth <= part.clientWidth")
