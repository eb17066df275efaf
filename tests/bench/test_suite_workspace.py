import os
import shutil
import subprocess

import pytest

from babi_bench.suites import workspace as workspaces
from babi_bench.suites.task import Task
from babi_bench.suites.workspace import copy_workspace, lay_down, prepare_workspace
from babi_common.errors import InputError


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy"


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def git(folder, *arguments):
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_files_go_over_the_copied_folder_and_check_files_stay_out(workspace, copy):
    lay_down({"a.txt": "old", "run.sh": "true"}, workspace)
    (workspace / "run.sh").chmod(0o755)
    files = {"a.txt": "new\r\n", "深/b.txt": "中"}
    task = Task(name="t", prompts=(), workspace=str(workspace), files=files, check_files={"c": ""})
    prepare_workspace(task, copy)
    assert listing(copy) == ["a.txt", "run.sh", "深", "深/b.txt"]
    assert (copy / "a.txt").read_bytes() == b"new\r\n"
    assert os.access(copy / "run.sh", os.X_OK)
    assert (workspace / "a.txt").read_text() == "old"


def test_no_link_leads_out_of_the_copy(workspace, copy, tmp_path):
    (workspace / "a.txt").write_text("original")
    (tmp_path / "outside.txt").write_text("private")
    inside = {"relative": "a.txt", "absolute": workspace / "a.txt", "back": "../workspace/a.txt"}
    for name, target in (inside | {"up": "..", "out": "../outside.txt"}).items():
        (workspace / name).symlink_to(target)
    copy_workspace(workspace, copy)
    assert listing(copy) == sorted(["a.txt", *inside])
    assert {(copy / name).resolve() for name in inside} == {(copy / "a.txt").resolve()}


def test_what_is_left_out(workspace):
    names = ["a.py", "home/babi.db", ".venv/pyvenv.cfg", "__pycache__/a.pyc"]
    lay_down(dict.fromkeys(names, ""), workspace)
    os.mkfifo(workspace / "pipe")
    (workspace / "copy").mkdir()
    copy_workspace(workspace, workspace / "copy", skip=workspace / "home")
    assert listing(workspace / "copy") == ["a.py"]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_in_a_copy_cannot_reach_the_original(workspace, copy, tmp_path):
    git(workspace, "init")
    git(workspace, "commit", "--allow-empty", "-m", "First")
    git(workspace, "worktree", "add", tmp_path / "linked")
    git(workspace, "config", "core.worktree", workspace)
    copy_workspace(workspace, copy)
    assert git(copy, "rev-parse", "--show-toplevel").strip() == str(copy.resolve())
    assert "linked" not in git(copy, "worktree", "list")
    assert "First" in git(copy, "log")
    copy_workspace(tmp_path / "linked", tmp_path / "second")
    assert listing(tmp_path / "second") == []


def test_a_submodule_keeps_its_pointer(workspace, copy):
    lay_down({"lib/.git": "gitdir: ../.git/modules/lib\n"}, workspace)
    lay_down({".git/modules/lib/config": "[core]\n\tworktree = ../../../lib\n"}, workspace)
    copy_workspace(workspace, copy)
    for name in ("lib/.git", ".git/modules/lib/config"):
        assert (copy / name).read_text() == (workspace / name).read_text()


@pytest.mark.parametrize("limit", ["MAX_ENTRIES", "MAX_BYTES"])
def test_too_much_is_refused_before_anything_is_copied(workspace, copy, monkeypatch, limit):
    lay_down({"a": "1", "b": "2"}, workspace)
    monkeypatch.setattr(workspaces, limit, 1)
    with pytest.raises(InputError, match="too large to copy"):
        copy_workspace(workspace, copy)
    assert not copy.exists()
