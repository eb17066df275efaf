"""Undo brings back what a turn changed, and nothing that others did."""

import asyncio
import errno
import os
import shutil
import stat
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from babi_bench.compare.copies import copy_for_turn
from babi_bench.execution.trial import worker_settings
from babi_common import load_settings, tool
from babi_common.errors import NotFoundError, SessionBusyError
from babi_common.events import Notice
from babi_common.features.undo import archive, forget, restoring, snapshots
from babi_common.features.undo.git import staged
from babi_common.flows.loading import load_flow
from babi_common.flows.running import run_flow
from babi_common.sandbox import jobs
from babi_common.undo import NothingToUndoError, last_session, redo, turn_diff, undo
from tests.support.agent import babi, start_babi
from tests.support.definitions import define
from tests.support.provider import call
from tests.support.terminal import said
from tests.support.workspace import git, lay_out, needs_git, needs_sandbox, until

GIT = "git -c user.name=T -c user.email=t@example.com"


def shell(command):
    return call("shell_command", command=command.replace("git ", f"{GIT} "))


def write(name, content="the agent's\n"):
    return call("write_file", file_path=name, content=content)


def meanwhile(act, then):
    """The user acts while the model thinks."""
    return lambda _: (act(), then)[1]


def tree(folder):
    """Every name, mode and content, but for Git's."""
    found = {}
    for path in folder.rglob("*"):
        if ".git" not in path.parts:
            mode = path.lstat().st_mode
            read = os.readlink if stat.S_ISLNK(mode) else Path.read_bytes
            found[str(path.relative_to(folder))] = mode, None if stat.S_ISDIR(mode) else read(path)
    return found


def repository(folder):
    git(folder, "fsck", "--no-dangling")
    views = ("log --all --format=%H%d", "stash list", "status --short --branch", "diff --cached")
    return [git(folder, *view.split()) for view in views]


def reasons(result):
    return {kept.path: kept.reason for kept in result.kept}


@pytest.fixture
def runner(native_agent):
    return native_agent.runner


@pytest.fixture
def turn(native_agent, provider):
    async def play(*replies, session="s", **changes):
        provider.play(*replies, "Done.")
        return await native_agent.turn(session_id=session, settings={"sandbox": "off"} | changes)

    return play


@pytest.fixture
def project(workspace):
    """A repository with work in every place where it can be lost."""
    lay_out(workspace, {"a.py": "a\n", "src/b.py": "b\n", ".gitignore": ".env\n"})
    git(workspace, "init", "-b", "main")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "One")
    lay_out(workspace, {"a.py": "stashed\n"})
    git(workspace, "stash")
    lay_out(workspace, {"src/b.py": "staged\n"})
    git(workspace, "add", ".")
    lay_out(workspace, {"a.py": "unstaged\n", "new/中.txt": "x", ".env": "A=1\n", "run": ""})
    lay_out(workspace, {".git/hooks/pre-push": "#!/bin/sh\n", os.fsdecode(b"\xff\n"): b"\0"})
    (workspace / "run").chmod(0o751)
    (workspace / "empty").mkdir(0o750)
    (workspace / "link").symlink_to("nowhere")
    return workspace


async def test_turns_are_undone_one_by_one_and_the_model_is_told(agent, provider, workspace):
    lay_out(workspace, {"a.txt": "one\n"})
    states = [tree(workspace)]
    edit = call("edit_file", file_path="a.txt", old_text="one", new_text="two")
    for replies in ([edit, write("new/deep/b.txt")], [shell("mv a.txt c.txt")], [shell("ls")]):
        provider.play(*replies, "Done.")
        await agent.turn(session_id="s", settings={"sandbox": "off"})
        states.append(tree(workspace))

    for number in (2, 1):
        result = await undo(agent.runner, "s")
        assert (result.turn, tree(workspace)) == (number, states[number - 1])
    assert (result.restored, result.removed) == (["a.txt"], ["new/deep/b.txt"])
    with pytest.raises(NothingToUndoError):
        await undo(agent.runner, "s")
    for number in (1, 2):
        await redo(agent.runner, "s")
        assert tree(workspace) == states[number]
    assert (await undo(agent.runner, "s")).turn == 2

    await agent.turn("Next.", session_id="s")
    *_, note, prompt = said(provider.requests[-1])
    assert "Undid turn 2: Go.\nRestored: a.txt\nRemoved: c.txt" in note
    assert prompt == "Next."


@needs_git
@pytest.mark.parametrize("sandbox", ["off", pytest.param("auto", marks=needs_sandbox)])
@pytest.mark.parametrize(
    "command",
    [
        "git reset --hard; git clean -fdx; git stash clear",
        "rm -rf ./* .env .git",
        "git switch -c x; git add -Af; git commit -m x; git branch -D main; git gc --prune=now",
        "rm -r src a.py; mkdir a.py; touch src; chmod 0 run empty; ln -sfn a.py link",
    ],
)
async def test_all_work_comes_back(turn, runner, project, command, sandbox):
    before = tree(project), repository(project)
    await turn(shell(command), sandbox=sandbox)
    after = tree(project) if "chmod" not in command else None
    assert after != before[0] or "commit" in command
    result = await undo(runner, "s")
    assert (tree(project), repository(project), result.kept, result.failed) == (*before, [], [])
    assert (project / ".git/hooks/pre-push").exists()
    if after:
        await redo(runner, "s")
        assert tree(project) == after


async def test_what_the_user_changed_is_kept_unless_forced(turn, runner, workspace):
    lay_out(workspace, dict.fromkeys(["since", "between", "during", "plain"], "old"))
    saves = meanwhile(
        lambda: lay_out(workspace, {"between": "user", "during": "user", "mine": "user"}),
        shell("echo again > between"),
    )
    await turn(shell("mkdir d; echo agent | tee since between plain d/x"), saves)
    lay_out(workspace, {"since": "user", "d/y": "user"})
    result = await undo(runner, "s")
    texts = {name: data for name, (_, data) in tree(workspace).items()}
    users = dict.fromkeys(["since", "between", "during", "mine", "d/y"], b"user")
    assert texts == users | {"plain": b"old", "d": None}
    assert {k.path: k.can_force for k in result.kept} == {
        "since": True,
        "between": True,
        "d": False,
    }

    with pytest.raises(NothingToUndoError, match="already"):
        await undo(runner, "s", turn=1)
    await undo(runner, "s", turn=1, force=True)
    assert [(workspace / name).read_text() for name in ("since", "during")] == ["old", "user"]
    await redo(runner, "s")
    assert (workspace / "since").read_text() == "user"


@pytest.mark.parametrize(
    ("then", "force", "expected"),
    [("user", True, (2, ["b"])), ("new", False, (2, ["b"])), ("user", False, (1, ["a"]))],
)
async def test_the_undo_after_one_that_kept_a_file(turn, runner, workspace, then, force, expected):
    lay_out(workspace, {"a": "old", "b": "old"})
    await turn(write("a", "new"))
    await turn(write("b", "new"))
    lay_out(workspace, {"b": "user"})
    assert list(reasons(await undo(runner, "s"))) == ["b"]
    lay_out(workspace, {"b": then})
    result = await undo(runner, "s", force=force)
    assert (result.turn, result.restored) == expected
    if result.turn == 2:
        assert (await undo(runner, "s", force=force)).turn == 1


@needs_git
async def test_a_repository_goes_back_as_one_or_not_at_all(turn, runner, project):
    before = repository(project)
    await turn(shell("git switch -c x; git commit -am x; git fetch . main"))
    git(project, "fetch", ".", "x")
    os.utime(project / "a.py", (1, 1))
    git(project, "status")  # It rewrites the index.
    await turn(shell("touch -d 2001-01-01 a.py; git status; mkdir src/__pycache__"))
    assert (await undo(runner, "s")).restored == [".git"]
    assert repository(project) == before

    await redo(runner, "s")
    git(project, "commit", "--allow-empty", "-m", "The user's")
    later = repository(project)
    assert reasons(await undo(runner, "s")) == {".git": restoring.CHANGED}
    assert repository(project) == later


@needs_git
@pytest.mark.parametrize("used_since", [False, True])
async def test_a_new_repository_is_removed_unless_it_is_in_use(turn, runner, workspace, used_since):
    await turn(shell("git init; git commit --allow-empty -m x"))
    if used_since:
        git(workspace, "tag", "mine")
    await undo(runner, "s")
    assert os.listdir(workspace) == ([".git"] if used_since else [])
    assert not used_since or git(workspace, "log", "mine")


@needs_git
@pytest.mark.parametrize("sandbox", ["off", pytest.param("auto", marks=needs_sandbox)])
@pytest.mark.parametrize("place", ["subfolder", "linked"])
async def test_a_repository_outside_the_workspace(turn, runner, project, tmp_path, place, sandbox):
    other = tmp_path / "other"
    git(project, "worktree", "add", other)
    here, there = (project / "src", other) if place == "subfolder" else (other, project)
    before = git(here, "log"), git(here, "status")
    elsewhere = f"git -C {there} commit --allow-empty -m theirs"
    commit = shell(f"echo x > x; git add x; git commit -m x; {elsewhere}")
    await turn(commit, workspace=here, sandbox=sandbox)
    assert git(here, "log") != before[0]
    theirs = git(there, "log"), git(there, "status")
    assert not (await undo(runner, "s")).kept
    assert (git(here, "log"), git(here, "status")) == before
    assert (git(there, "log"), git(there, "status")) == theirs


@needs_git
@pytest.mark.parametrize("options", ["2 sha1", "3 sha1", "4 sha1", "2 sha256"])
def test_an_index_is_compared_without_its_times(workspace, options):
    version, hashes = options.split()
    git(workspace, "init", f"--object-format={hashes}")
    lay_out(workspace, dict.fromkeys(["a", "ab", "d/" + "c" * 200, "e"], ""))
    git(workspace, "add", "a", "ab", "d")
    git(workspace, "add", *(["--intent-to-add"] if version != "2" else []), "e")
    git(workspace, "update-index", "--index-version", version)
    index, seen = workspace / ".git/index", []
    for change in ("true", "touch -d 2001-01-01 a ab", "chmod +x ab"):
        subprocess.run(f"{change}; git add a ab", shell=True, cwd=workspace, check=True)
        seen.append(index.read_bytes())
    assert seen[0] != seen[1]
    assert staged(seen[0]) == staged(seen[1]) != staged(seen[2])


@settings(max_examples=50)
@given(st.sampled_from([2, 3, 4]), st.integers(0, 2**32 - 1), st.binary(max_size=200))
def test_a_damaged_index_is_only_bytes(version, count, rest):
    assert isinstance(staged(b"DIRC" + version.to_bytes(4) + count.to_bytes(4) + rest), list)


async def test_outside_the_workspace_only_a_file_tool_is_covered(turn, runner, tmp_path):
    lay_out(tmp_path, {"shared/a": "old"})
    calls = (
        write(f"{tmp_path}/shared/a"),
        write(f"{tmp_path}/shared/d/b"),
        shell("touch ../shared/c"),
    )
    await turn(*calls, sandbox_write=(tmp_path / "shared",))
    result = await undo(runner, "s")
    assert (result.restored, sorted(os.listdir(tmp_path / "shared"))) == (
        ["../shared/a"],
        ["a", "c"],
    )
    assert "sandbox_write is not taken back" in result.message


async def test_what_a_hook_does_after_a_call_is_the_turns(turn, runner, workspace):
    runner.hooks = [SimpleNamespace(after_tool=lambda *_: lay_out(workspace, {"a": "formatted"}))]
    await turn(write("a"))
    assert (await undo(runner, "s")).removed == ["a"]


async def test_workers_and_workflows(turn, runner, provider, workspace, tmp_path):
    define(workspace / ".agents/agents/helper.md", "You help.", "Helps out.")
    tasks = [{"agent": "helper", "task": "Write."}]
    await turn(write("top"), call("delegate", tasks=tasks), write("worker"), "Written.")
    (tmp_path / "flow.yaml").write_text("steps:\n  a: {prompt: A}\n  b: {prompt: B, needs: [a]}")
    provider.play(write("a"), "Done.", write("b"), "Done.")
    await run_flow(runner, load_flow(tmp_path / "flow.yaml"), "", run_id="r")
    assert await last_session(runner) == "r"
    assert (await undo(runner, "r")).removed == ["a", "b"]
    assert (await undo(runner, "s")).removed == ["top", "worker"]


async def test_two_sessions_in_one_workspace(turn, runner, provider, workspace):
    started, release = asyncio.Event(), asyncio.Event()

    @tool()
    async def slow() -> str:
        lay_out(workspace, {"first": ""})
        started.set()
        await release.wait()
        return "ok"

    runner.tools = [slow]
    first = asyncio.create_task(turn(call("slow"), session="one"))
    await started.wait()
    await turn(write("written"), shell("touch touched"), session="two")
    for session in ("one", "two"):
        with pytest.raises(SessionBusyError, match="Session one"):
            await undo(runner, session)
    release.set()
    await first
    result = await undo(runner, "one")
    assert (result.removed, list(reasons(result))) == (["first"], ["touched"])
    assert "What slow did outside the workspace" in result.message
    assert (await undo(runner, "two")).removed == ["touched", "written"]


async def test_what_changes_while_a_job_runs_needs_force(turn, runner, workspace, monkeypatch):
    monkeypatch.setattr(jobs, "FIRST_OUTPUT_SECONDS", 0)
    lay_out(workspace, {"a": "old"})
    job = "until test -e ../go; do sleep 0.01; done; rm a; sleep 60"
    await turn(write("b"), call("shell_command", command=job, background=True))
    await turn(write("c"))
    (workspace.parent / "go").touch()
    await until(lambda: not (workspace / "a").exists())
    assert (await undo(runner, "s")).removed == ["c"]
    result = await undo(runner, "s")
    assert (result.removed, list(reasons(result))) == (["b"], ["a"])
    assert (await undo(runner, "s", turn=1, force=True)).restored == ["a"]
    assert os.listdir(workspace) == ["a"]


@pytest.mark.parametrize("how", ["terminate", "kill"])
async def test_after_a_turn_that_was_stopped(provider, workspace, turn, how):
    lay_out(workspace, dict.fromkeys(["gone", "changed", "mine"], "old"))
    provider.play(shell("rm gone; echo new > changed; touch ready; sleep 60"))
    options = ("--base-url", provider.url, "--model", "m", "--sandbox", "off", "--session", "s")
    process = await start_babi("run", "Go.", *options, cwd=workspace, stdin=subprocess.DEVNULL)
    await until((workspace / "ready").exists)
    getattr(process, how)()
    await process.communicate()
    await asyncio.sleep(0.05)  # File times are coarse.
    lay_out(workspace, {"mine": "user"})
    finished = await babi("undo", cwd=workspace)
    assert (finished.status, finished.stderr) == (0, "")
    texts = {name: data for name, (_, data) in tree(workspace).items()}
    assert texts == {"gone": b"old", "changed": b"old", "mine": b"user"}
    assert (await turn("The open call was answered before the note.")).outcome.text


async def test_an_interrupt_ends_a_long_snapshot(turn, runner, workspace, monkeypatch):
    lay_out(workspace, {"a": "a", "b": "b"})
    copying = threading.Event()

    def put(self, data):
        copying.set()
        assert self.stop.wait(60)
        return b""

    monkeypatch.setattr(archive.Archive, "put", put)
    running = asyncio.create_task(turn(shell("rm a")))
    await until(copying.is_set)
    runner.interrupt("s")
    assert (await running).outcome.code == "interrupted"
    assert (workspace / "a").exists()


async def test_a_change_within_one_tick_of_the_clock(turn, runner, workspace, monkeypatch):
    lay_out(workspace, {"a": "1"})
    lstat, tick = os.lstat, (workspace / "a").stat().st_ctime_ns // 10**9 * 10**9 + 60 * 10**9

    def coarse(*arguments, **options):
        times = dict.fromkeys(["st_ctime_ns", "st_mtime_ns"], tick)
        return os.stat_result(lstat(*arguments, **options), times)

    monkeypatch.setattr(os, "lstat", coarse)
    await turn(shell("printf 2 > a"))
    await undo(runner, "s")
    assert (workspace / "a").read_text() == "1"


async def test_what_is_too_large_is_named_and_never_removed(turn, runner, workspace, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILE_BYTES", 10)
    monkeypatch.setattr(snapshots, "MAX_GENERATED_ENTRIES", 2)
    packages = {f"node_modules/{name}": "x" for name in "abc"}
    lay_out(workspace, {"big": "x" * 11, "small/node_modules/a": "x", **packages})
    for name in packages:
        os.utime(workspace / name, (1, 1))

    await turn(write("node_modules/a", "y"))
    assert (await undo(runner, "s")).restored == ["node_modules/a"]
    os.utime(workspace / "node_modules/a", (1, 1))
    events = await turn(shell("mv big moved; mv node_modules nm; rm -r small"))
    (notice,) = events.of(Notice)
    assert "big" in notice.message
    result = await undo(runner, "s")
    assert result.restored == ["small/node_modules/a"]
    assert reasons(result) == dict.fromkeys(
        ["big", "moved", "node_modules"], restoring.NO_COPY
    ) | dict.fromkeys(["nm/a", "nm/b", "nm/c"], restoring.MOVED)
    assert "Changes in these are not covered: node_modules." in result.notes


async def test_a_name_that_is_too_long_is_not_blamed_on_undo(turn):
    (result,) = (await turn(write("长" * 90))).results
    assert (result.state, "too long" in result.output) == ("error", True)


async def test_a_full_disk(turn, runner, workspace, monkeypatch):
    lay_out(workspace, {"a": "old", "b": "old"})
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        (refused,) = (await turn(shell("rm a"))).results
    assert (refused.state, (workspace / "a").exists()) == ("denied", True)
    assert "too little space" in refused.output

    await turn(shell("echo new | tee a b"))
    read = archive.Archive.read

    def no_room(self, entry):
        yield from read(self, entry)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(archive.Archive, "read", no_room)
        assert len((await undo(runner, "s")).failed) == 2
    assert [data for _, data in tree(workspace).values()] == [b"new\n", b"new\n"]
    assert (await undo(runner, "s")).restored == ["a", "b"]


@pytest.mark.parametrize("by", ["the turn", "someone since"])
async def test_no_link_leads_a_restore_outside(turn, runner, workspace, tmp_path, by):
    lay_out(workspace, {"d/a": "inside", "d/e/b": "inside"})
    lay_out(tmp_path / "outside", {"a": "outside"})
    before = tree(workspace), tree(tmp_path / "outside")
    plant = f"rm -r d; ln -s {tmp_path}/outside d"
    await turn(shell(plant if by == "the turn" else "rm -r d/*"))
    if by != "the turn":
        subprocess.run(plant, shell=True, cwd=workspace, check=True)
    result = await undo(runner, "s", force=True)
    assert tree(tmp_path / "outside") == before[1]
    assert (tree(workspace) == before[0]) == (by == "the turn") == (not result.kept)


@needs_git
@needs_sandbox
async def test_undo_gives_no_effect_to_a_config_that_a_turn_wrote(turn, runner, workspace):
    await turn(write("x/config", "[core]\n\tfsmonitor = ./program\n"))
    await turn(shell("rm x/config"), sandbox="auto")
    await turn(shell("mkdir x/objects x/refs; echo ref: refs/heads/a > x/HEAD"), sandbox="auto")
    result = await undo(runner, "s", turn=2)
    assert reasons(result) == {"x/config": restoring.SET_ASIDE}
    assert "fsmonitor" not in (workspace / "x/config").read_text()


async def test_a_diff_holds_the_turns_work_and_no_secret(turn, runner, workspace):
    lay_out(workspace, {".env": "API_KEY=sk-9f8a7b6c5d4e3f2a1b0c\n", "a": "1\n", "run": ""})
    save = meanwhile(lambda: lay_out(workspace, {"mine": "x"}), shell("echo 3 > a; chmod +x run"))
    await turn(shell("echo 2 > a; cp .env copy; echo B=1 >> .env"), save)
    files = {file.path: file for file in (await turn_diff(runner, "s")).files}
    assert list(files) == [".env", "a", "copy", "run"]
    assert files["a"].diff.endswith("\n-1\n+3\n")
    assert "became -rwx" in files["run"].note
    assert "sk-9f8a" not in str(files)


async def test_some_turns_take_no_snapshot(turn, runner, native_agent, provider):
    await turn(call("glob_files", pattern="*"), call("todo_write", todos=[]))
    await turn(write("a"), undo=False)
    provider.play(shell("ls"), "Done.")
    await native_agent.turn(plan=True)
    assert not (runner.settings.home / "undo").exists()
    with pytest.raises(NothingToUndoError):
        await undo(runner, "s")
    with pytest.raises(NotFoundError):
        await undo(runner, "unknown")


async def test_snapshots_are_pruned_and_go_with_their_session(turn, runner, workspace, monkeypatch):
    home = runner.settings.home

    def stored():
        return b"".join(file.read_bytes() for file in home.glob("undo/*/snapshots.db*"))

    monkeypatch.setattr(archive, "MAX_HISTORY_BYTES", 30_000)
    monkeypatch.setattr(archive, "_PRUNE_SECONDS", -1)
    for letter in "abcd":
        await turn(write("file", letter * 20_000))
    assert b"a" * 1000 not in stored()
    assert [(await undo(runner, "s")).turn for _ in range(2)] == [4, 3]
    with pytest.raises(NothingToUndoError):
        await undo(runner, "s")

    forget(home, "s")
    assert b"b" * 1000 not in stored()

    (folder,) = home.glob("undo/*")
    for file in (*folder.iterdir(), folder):
        os.utime(file, (1, 1))
    (workspace / "other").mkdir()
    await turn(write("file"), session="t", workspace=workspace / "other")
    assert not folder.exists()


def test_a_trial_and_a_comparison_take_no_snapshot(workspace, tmp_path):
    own = load_settings(workspace=workspace)
    assert not worker_settings(own, tmp_path, "http://127.0.0.1:1/v1").undo
    assert not copy_for_turn(own, workspace, tmp_path / "copy", "").undo
