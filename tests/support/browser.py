"""Real Chromium, which can reach nothing but loopback."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
expect.set_options(timeout=30_000)


@asynccontextmanager
async def open_page(link):
    """Fails if the page throws, or breaks its content security policy."""
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        tabs = await browser.new_context()
        page = await tabs.new_page()
        tabs.on("weberror", lambda thrown: faults.append(thrown.error))
        tabs.on("console", lambda line: "violates" in line.text and faults.append(line.text))
        await page.goto(link)
        await expect(page.locator("#app")).to_be_visible()
        yield page
        await browser.close()
    assert faults == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def say(page, text):
    await expect(page.locator(".send:visible")).to_be_visible()
    await page.locator(".composer textarea:visible").fill(text)
    await page.keyboard.press("Enter")
