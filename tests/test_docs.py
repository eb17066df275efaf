"""The manual's examples run, its links lead somewhere, and its commands and settings exist."""

import asyncio
import json
import re
import shlex
import sys
from pathlib import Path

import click
import pytest

from babi_bench.suites.faults import load_quirks
from babi_bench.suites.loading import load_suites
from babi_common.flows.loading import load_flow
from babi_common.settings import Settings, load_settings
from babi_gateway.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(language, holding=""):
    return [
        pytest.param(text, id=f"{page.name}-{number}")
        for page in PAGES
        for number, (found, text) in enumerate(FENCE.findall(page.read_text()))
        if found == language and re.search(holding, text, re.MULTILINE)
    ]


@pytest.mark.parametrize("text", examples("python"))
async def test_python(text, provider, workspace, monkeypatch):
    provider.play("Done.")
    monkeypatch.setenv("BABI_BASE_URL", provider.url)
    (workspace / "example.py").write_text(text)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "example.py", cwd=workspace, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()
    assert process.returncode == 0
    assert (b"Done." in output) == ("asyncio.run" in text)


@pytest.mark.parametrize("text", examples("toml"))
def test_config(text, tmp_path):
    defaults = load_settings(home=tmp_path)
    (tmp_path / "config.toml").write_text(text)
    assert load_settings(home=tmp_path) != defaults


@pytest.mark.parametrize("text", examples("yaml", "^steps:"))
def test_workflow(text, tmp_path):
    (tmp_path / "flow.yaml").write_text(text)
    assert load_flow(tmp_path / "flow.yaml").steps


@pytest.mark.parametrize("text", examples("yaml", "^tasks:"))
def test_suite(text, tmp_path):
    (tmp_path / "suite.yaml").write_text(text)
    columns = sorted({"id", *re.findall(r"\{\{ (\w+)", text)})
    (tmp_path / "cases.csv").write_text(f"{','.join(columns)}\n{','.join('1' * len(columns))}")
    assert load_suites([str(tmp_path / "suite.yaml")])


@pytest.mark.parametrize("text", examples("json", '"responses"'))
def test_quirk(text, tmp_path):
    (tmp_path / "quirk.json").write_text(text)
    assert [task.name for task in load_quirks(tmp_path)] == [json.loads(text)["name"]]


@pytest.mark.parametrize("text", examples("sh", r"\bbabi [a-z]") + examples("yaml", "run: babi"))
def test_commands_and_their_options_exist(text):
    for line in re.findall(r"\bbabi ([a-z].*)", text.replace("\\\n", " ")):
        command, words = main, shlex.split(re.split(r'\)"| \| ', line)[0], comments=True)
        while words and isinstance(command, click.Group) and not words[0].startswith("-"):
            command = command.get_command(None, words.pop(0))
            assert command, line
        known = {name for option in command.params for name in option.opts + option.secondary_opts}
        assert {word.split("=")[0] for word in words if word.startswith("--")} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], target


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_every_setting_is_documented():
    text = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in Settings.__struct_fields__ if f"`{name}`" not in text] == [
        "role",
        "home",
        "workspace_named",
        "keys",
        "default_provider",
        "has_one_server",
        "hermetic",
    ]
