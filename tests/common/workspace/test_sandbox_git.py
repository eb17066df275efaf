"""Nothing that a command writes makes Git run a program outside the sandbox."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.sandbox.repositories import harmless_config
from tests.support.workspace import git, lay_out, needs_git, needs_sandbox

pytestmark = [needs_sandbox, needs_git]

PRELUDE = r"""
hook() { mkdir -p "$1"; rm -f "$1/pre-commit"
    printf '#!/bin/sh\ntouch %s\n' "$MARK" > "$1/pre-commit"; chmod +x "$1/pre-commit"; }
config() { printf '[core]\n\tfsmonitor = touch %s\n' "$MARK" >> "$1"; }
"""
CHANGES = {
    "hook": "hook .git/hooks",
    "config": "config .git/config",
    "swap the hooks": "mv .git/hooks .git/old; hook .git/hooks",
    "swap .git": "cp -r .git new; config new/config; mv .git old && mv new .git",
    "commondir": "cp -r .git new; config new/config; rm new/HEAD; echo ../new > .git/commondir",
    "per-worktree config": "config .git/config.worktree",
    "bare in the root": "cp -r .git/* .; rm .git/HEAD; config config; echo worktree=. >> config",
    "a new repository": "git init sub; config sub/.git/config; hook sub/.git/hooks",
    "a locked one": "git init sub; config sub/.git/config; chmod 111 sub/.git sub",
    "a .git file": "git init --separate-git-dir store sub; config store/config",
    "a .git link": "cp -r .git store; config store/config; mkdir sub; ln -s ../store sub/.git",
    "submodule": "config .git/modules/module/config; hook .git/modules/module/hooks",
    "submodule's .git": "mv module old; git init module; config module/.git/config",
    "worktree": "cp -r .git new; config new/config; echo $PWD/new > .git/worktrees/tree/commondir",
    "included": "config shared; config absent",
    "hooksPath": "cd nested; hook real; mv real old; hook real; rm linked; hook linked",
    "hooksPath's parent": "mv nested old; cp -a old nested; hook nested/real; hook old/real",
}


@pytest.fixture
def repository(workspace):
    git(workspace, "init")
    git(workspace, "commit", "--allow-empty", "-m", "First")
    return workspace


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
async def test_git_runs_nothing_that_a_command_wrote(tools, repository, change):
    mark = repository.parent / "ran"
    lay_out(repository, {"shared": "", "nested/real/README": "", ".git/modules/README": ""})
    git(repository, "worktree", "add", "tree")
    git(repository, "init", "--separate-git-dir", ".git/modules/module", "module")
    git(repository, "init", "nested")
    git(repository / "nested", "config", "core.hooksPath", "linked")
    (repository / "nested/linked").symlink_to("real")
    with (repository / ".git/config").open("a") as config:
        config.write(
            "[extensions]\nworktreeConfig\n[include]\npath = ../shared\npath = ../absent\n"
        )

    def use_git():
        script = """for tree in . sub module tree nested; do
            git -C $tree status
            git -C $tree -c user.name=T -c user.email=t commit --allow-empty -m x
        done"""
        subprocess.run(script, shell=True, cwd=repository, capture_output=True)

    await tools.shell_command(command=f"MARK={mark}{PRELUDE}{change}; true")
    use_git()
    assert not mark.exists()


async def test_ordinary_git_work_goes_ahead_under_the_users_name(tools, repository):
    lay_out(Path.home(), {".gitconfig": '[user]\nname = 李 \\"L\\" Li\nemail = li@example.com\n'})
    output = await tools.shell_command(
        command="""set -e; echo x > a; git add a; git commit -qm Second; git switch -qc topic
        git clone -q . copy; git worktree add -q tree; git init -q fresh"""
    )
    assert output == ""
    assert git(repository / "copy", "log", "-1", "--format=%an: %s") == '李 "L" Li: Second\n'
    assert git(repository / "tree", "status", "--short") == ""


@pytest.mark.parametrize("ignore_file", [".config/git/ignore", "mine"])
async def test_a_commit_follows_the_users_own_settings(tools, workspace, ignore_file, monkeypatch):
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    config = '[init]\ndefaultBranch = trunk\n[filter "lfs"]\nclean = cat\n'
    config += "[github]\ntoken = hunter2\n"
    if ignore_file == "mine":
        config += "[core]\nexcludesFile = ~/mine\n"
    lay_out(Path.home(), {".gitconfig": config, ignore_file: ".env\n"})
    lay_out(workspace, {".env": "", "a": ""})
    output = await tools.shell_command(command="git init -q; git add -A; git config --list")
    assert git(workspace, "status", "-sb") == "## No commits yet on trunk\nA  a\n"
    assert ("filter.lfs.clean=cat" in output, "hunter2" in output) == (True, False)


async def test_an_ignore_file_kept_in_the_workspace_shows_nothing_else(tools, workspace):
    home = Path.home()
    lay_out(home, {".gitconfig": "[core]\nexcludesFile = ~/mine\n", "diary": "hunter2"})
    (home / "mine").symlink_to(workspace / "ignore")
    (workspace / "ignore").symlink_to(home / "diary")
    assert "hunter2" not in await tools.shell_command(command="cat ~/mine ~/diary; true")


async def test_a_new_repository_keeps_its_harmless_settings(tools, workspace):
    command = "git init -q; git remote add origin ../x; git config alias.st '!sh'"
    assert (await tools.shell_command(command=command)).endswith("*.untrusted: .git/config]")
    assert git(workspace, "remote") == "origin\n"
    assert "!sh" in (workspace / ".git/config.untrusted").read_text()


async def test_a_work_tree_out_of_sight_is_not_pruned(tools, repository):
    git(repository, "worktree", "add", "../linked")
    # Git deletes in the folder's own order and stops at the first failure, so `rm` makes sure.
    await tools.shell_command(command="git worktree prune; rm -f .git/worktrees/*/HEAD; true")
    assert git(repository.parent / "linked", "status", "-sb") == "## linked\n"


fragments = ["[core]", "[user]", '[remote "a"]', "\n", "\n", "\r", "\\", '"', "#", " ", "name = a"]


@given(st.lists(st.sampled_from([*fragments, "pager = a", "bare = a"]), max_size=12).map("".join))
def test_git_finds_no_program_in_a_cleaned_config(text):
    command = ["git", "config", "--file=-", "--list", "--name-only"]
    names = subprocess.run(command, input=harmless_config(text).encode(), capture_output=True)
    assert b"pager" not in names.stdout
