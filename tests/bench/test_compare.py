import asyncio
import json
import os
import tempfile
import venv
from contextlib import aclosing

import pytest
from msgspec.structs import replace

from babi_bench.compare import Comparison, compare
from babi_bench.compare.changes import file_changes, snapshot
from babi_bench.compare.side_by_side import show
from babi_bench.scratch import locked_folder, remove_folder
from babi_bench.suites.workspace import copy_workspace, lay_down
from babi_common.backends import BUILT_IN
from babi_common.errors import InputError
from babi_common.events import Done, Token
from babi_common.sandbox import sandbox_problem
from babi_common.session.memory import memory_path
from tests.support.agent import babi
from tests.support.provider import Failure, Stream, call, chunk


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    yield
    assert list((tmp_path / "tmp").iterdir()) == []


def edit_then_answer(body):
    if body["messages"][-1]["role"] == "tool":
        return "Fixed \x1b[2J[red]it."
    return call("edit_file", file_path="a.py", old_text="old", new_text="new")


async def test_each_backend_changes_only_its_own_copy(provider, settings, workspace, capsys):
    (workspace / "a.py").write_text("old\n")
    memory_path(settings).parent.mkdir(parents=True)
    memory_path(settings).write_text("- The user likes tabs.\n")
    at_home = set(settings.home.rglob("*"))
    provider.play(edit_then_answer)
    events = [item async for item in compare(None, "Go.", backends=BUILT_IN, settings=settings)]

    results = {name: [e for n, e in events if n == name][-2:] for name in BUILT_IN}
    for done, comparison in results.values():
        assert (type(done), type(comparison)) == (Done, Comparison)
        assert [made.name for made in comparison.tool_calls] == ["edit_file"]
        assert (comparison.steps, comparison.usage.input_tokens) == (2, 20)
        assert [change.diff[-10:] for change in comparison.changes] == ["-old\n+new\n"]
    assert (workspace / "a.py").read_text() == "old\n"
    assert set(settings.home.rglob("*")) == at_home
    assert all("likes tabs" in request["messages"][0]["content"] for request in provider.requests)

    show(results)
    shown = capsys.readouterr().out
    assert shown.count("+new") == 1
    assert shown.count("Fixed \\x1b[2J[red]it.") == 3
    show({"native": (done, replace(comparison, usage=None))})
    assert "not reported" in capsys.readouterr().out


async def test_closing_it_early_stops_the_turns(provider, settings):
    provider.play(Stream([chunk({"content": "Hm"})], "stall"))
    async with asyncio.timeout(60):
        async with aclosing(compare(None, "Go.", backends=["native"], settings=settings)) as events:
            async for _, event in events:
                if isinstance(event, Token):
                    break


@pytest.mark.parametrize(
    ("prompt", "backends"), [(" ", ["native"]), ("Go.", ["nativ"]), ("Go.", ["native"] * 2)]
)
async def test_a_wrong_call_is_refused_before_any_event(settings, prompt, backends):
    with pytest.raises(InputError):
        await anext(compare(None, prompt, backends=backends, settings=settings))


def test_changes_follow_no_link_and_skip_what_only_looks_changed(tmp_path, workspace):
    for name in ("gone", "touched", "same size", "script"):
        (workspace / name).write_text("a\n")
    (tmp_path / "secret").write_text("secret\n")
    copy_workspace(workspace, copy := tmp_path / "copy")
    before = snapshot(copy)
    (copy / "gone").unlink()
    (copy / "touched").write_text("a\n")
    (copy / "new").write_text("b\n")
    os.replace(copy / "new", copy / "same size")
    (copy / "link").symlink_to(tmp_path / "secret")
    (copy / "binary").write_bytes(b"\0")
    os.mkfifo(copy / "pipe")
    (copy / "script").chmod(0o755)
    (copy / "to a folder").symlink_to(tmp_path)
    assert [(c.summary, bool(c.diff)) for c in file_changes(workspace, copy, before)] == [
        ("added binary", False),
        ("deleted gone", True),
        ("added link", False),
        ("added pipe", False),
        ("modified same size", True),
        (f"modified script (mode {(workspace / 'script').stat().st_mode:o} to 100755)", False),
        ("added to a folder", False),
    ]


async def test_the_users_own_edit_is_no_backends_and_partly_reported_usage_is_unknown(
    provider, settings, workspace
):
    def save_a_line_meanwhile(_body):
        (workspace / "a.py").write_text("old\nthe user's\n")
        return Stream([chunk({"content": "Done."}, "stop")])

    (workspace / "a.py").write_text("old\n")
    provider.play(edit_then_answer, save_a_line_meanwhile)
    settings = settings.replace(database_url="postgresql://127.0.0.1:1/never-opened")
    events = [e async for _, e in compare(None, "Go.", backends=["native"], settings=settings)]
    assert [change.diff.split("@@\n")[1] for change in events[-1].changes] == ["-old\n+new\n"]
    assert events[-1].usage is None


async def test_usage_is_unknown_after_a_reply_that_broke_off(provider, settings):
    provider.play(Stream([chunk({"content": "Half"})], "cut"), "Done.")
    events = [e async for _, e in compare(None, "Go.", backends=["native"], settings=settings)]
    assert (events[-2].text, events[-1].usage) == ("Done.", None)


async def test_the_command_tags_events_and_fails_with_a_backend(provider, workspace):
    provider.play(Failure(401, "bad key"))
    options = ("--backend", "native", "--base-url", provider.url, "--workspace", workspace)
    ran = await babi("compare", "-", "--json", *options, stdin=b"Go.")
    events = [json.loads(line) for line in ran.stdout.splitlines()]
    assert ran.status == 1
    assert [event["type"] for event in events] == ["turn_start", "error", "comparison"]
    assert {event["backend"] for event in events} == {"native"}


async def test_a_copy_uses_the_packages_of_the_venv_and_its_own_code(provider, settings, workspace):
    venv.create(workspace / ".venv", symlinks=True)
    (packages,) = workspace.glob(".venv/lib/*/site-packages")
    (packages / "library.py").write_text("value = 'installed'")
    (packages / "project.pth").write_text(f"{workspace}/src")
    script = f"#!{workspace}/.venv/bin/python\nimport library, app\nprint(library.value, app.value)"
    lay_down({"src/app.py": "value = 'old'", ".venv/bin/show": script}, workspace)
    (workspace / ".venv/bin/show").chmod(0o755)
    command = "echo \"value = 'edited'\" > src/app.py; .venv/bin/show"
    provider.play(call("shell_command", command=command), "Done.")
    settings = settings.replace(sandbox="off" if sandbox_problem() else "auto")
    events = [e async for _, e in compare(None, "Go.", backends=["native"], settings=settings)]
    assert provider.requests[1]["messages"][-1]["content"] == "installed edited"
    assert [change.path for change in events[-1].changes] == ["src/app.py"]


async def test_the_copies_of_a_killed_comparison_are_removed_by_the_next(provider, settings):
    (running, lock), (killed, released) = (locked_folder("babi-compare-") for _ in range(2))
    released.close()
    provider.play("Hi.")
    with lock:
        async for _ in compare(None, "Go.", backends=["native"], settings=settings):
            pass
    assert (running.exists(), killed.exists()) == (True, False)
    remove_folder(running)
