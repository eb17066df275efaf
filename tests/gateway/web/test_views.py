"""The page's comparisons, side panes and frame, in Chromium."""

from playwright.async_api import expect

from babi_common.backends import backend_names
from tests.support.browser import needs_chromium, say
from tests.support.gateway import save_run
from tests.support.provider import call

pytestmark = needs_chromium


async def test_backends_race_side_by_side_and_reports_open(page, provider, settings):
    write = call("write_file", file_path="new.txt", content="x\n")
    provider.play(lambda body: "Made." if body["messages"][-1]["role"] == "tool" else write)
    await page.get_by_role("link", name="Compare").click()
    await expect(page.locator("#compare")).to_be_visible()
    await say(page, "Make it.")
    for _ in ("live", "after a reload"):
        for backend in backend_names():
            lane = page.get_by_role("region", name=backend)
            await expect(lane.locator(".prose")).to_have_text("Made.")
            await expect(lane.locator("footer")).to_contain_text("Tokens in20Out10Tool calls1")
            await expect(lane.locator("footer .card")).to_contain_text("addednew.txt")
        await page.reload()

    save_run(settings.home / "runs/first")
    await page.get_by_role("link", name="Reports").click()
    await expect(page.frame_locator("#report").locator("table").first).to_contain_text("native")
