"""`babi skills` and `babi memory`."""

import json
import os
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from babi_common.session.memory import memory_path, write_memory_file
from babi_common.settings import load_settings
from babi_gateway.cli import main
from tests.support.definitions import define, write


@pytest.fixture(autouse=True)
def settings(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    return load_settings()


def babi(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def names():
    return [skill["name"] for skill in json.loads(babi("skills", "--json").stdout)["skills"]]


def test_the_list_gives_origins_and_problems_as_plain_text(workspace):
    path = define(workspace / ".agents/skills/x.md", description="Clears \x1b[2J screens")
    define(workspace / ".agents/agents/reviewer.md")
    write(workspace / ".agents/skills/bad.md", "---\n")
    result = babi("skills")
    assert f"x  workspace: {path}\n    Clears \\x1b[2J screens" in result.stdout
    assert "reviewer" in result.stdout
    assert "bad.md" in result.stderr
    assert "Do it well." in babi("skills", "show", "X").stdout
    refused = babi("skills", "remove", "x")
    assert (refused.exit_code, path.exists(), str(path) in refused.stderr) == (2, True, True)


def test_a_folder_is_added_replaced_and_removed(tmp_path, settings):
    source = define(tmp_path / "source/SKILL.md", name="../PDF tools").parent
    write(source / "bin/run", "true").chmod(0o755)
    assert babi("skills", "add", source).exit_code == 0
    assert os.access(settings.home / "skills/PDF-tools/bin/run", os.X_OK)
    define(source / "SKILL.md", "Newer.", name="../PDF tools")
    assert "--force" in babi("skills", "add", source).stderr
    babi("skills", "add", source, "--force")
    assert "Newer." in babi("skills", "show", "../PDF tools").stdout
    assert babi("skills", "remove", "..").exit_code == 2
    babi("skills", "remove", "../pdf tools")
    assert list((settings.home / "skills").iterdir()) == []


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_repository_is_added_whole_or_in_part(tmp_path):
    repository = tmp_path / "repository"
    for name in ("skills/a/SKILL.md", "skills/deep/b/SKILL.md", "skills/c.md", "docs/guide.md"):
        define(repository / name)
    write(repository / "skills/bad/SKILL.md", "")
    git = "git init -qb main && git add . && git -c user.name=T -c user.email=t@t commit -qm Add"
    subprocess.run(git, shell=True, cwd=repository, check=True)
    url = repository.as_uri()
    babi("skills", "add", f"{url}/tree/main/skills/deep")
    assert names() == ["b"]
    babi("skills", "add", url, "--skill", "c")
    assert names() == ["b", "c"]
    assert "bad/SKILL.md" in babi("skills", "add", url, "--force").stderr
    assert names() == ["a", "b", "c"]
    assert "git clone failed" in babi("skills", "add", f"{url}-missing").stderr


def test_a_link_out_of_the_source_stops_the_whole_install(tmp_path, settings):
    define(tmp_path / "source/a/SKILL.md")
    folder = define(tmp_path / "source/b/SKILL.md").parent
    (folder / "notes").symlink_to(write(tmp_path / "private", "secret"))
    result = babi("skills", "add", tmp_path / "source")
    assert (result.exit_code, "leaves the source" in result.stderr) == (2, True)
    assert list((settings.home / "skills").iterdir()) == []


def test_memory_is_shown_edited_and_cleared(settings, tmp_path, monkeypatch):
    script = f'#!/bin/sh\necho "- edited" >> "$1"; echo "- meanwhile" >> {memory_path(settings)}'
    editor = write(tmp_path / "editor", script)
    editor.chmod(0o755)
    monkeypatch.setenv("VISUAL", str(editor))
    assert "Nothing is remembered" in babi("memory").stderr
    write_memory_file(settings, "- saved \x07\n")
    babi("memory", "edit")
    babi("memory", "--workspace", tmp_path, "clear")
    assert babi("memory").stdout == "- saved \\x07\n- edited\n- meanwhile\n"
    babi("memory", "clear")
    assert babi("memory").stdout == ""


def test_an_update_follows_the_source_and_keeps_what_the_user_changed(tmp_path, settings):
    for name in ("new", "same", "edited", "gone"):
        define(tmp_path / f"source/{name}/SKILL.md")
    babi("skills", "add", tmp_path / "source")
    define(settings.home / "skills/mine.md")
    for name in ("new", "edited"):
        write(tmp_path / f"source/{name}/more.txt", "Newer.")
    define(settings.home / "skills/edited/SKILL.md", "My own.")
    shutil.rmtree(tmp_path / "source/gone")
    result = babi("skills", "update")
    said = dict(line.split(": ", 1) for line in result.output.splitlines())
    assert {name: " ".join(text.split()[:3]) for name, text in said.items()} == {
        "mine": "Its source is",
        "edited": "You have changed",
        "gone": "It is kept",
        "new": f"Updated from {tmp_path}/source.",
        "same": "Up to date.",
    }
    assert (result.exit_code, len(names())) == (1, 5)
    assert "My own." in babi("skills", "show", "edited").stdout
    assert babi("skills", "update", "edited", "--force").exit_code == 0
    assert sorted(path.parent.name for path in settings.home.rglob("more.txt")) == ["edited", "new"]


@pytest.mark.parametrize("folder", ["skills", "other"])
@pytest.mark.parametrize("skill", ["pdf/SKILL.md", "pdf.md"])
def test_a_projects_own_documents_are_not_installed(tmp_path, folder, skill):
    for name in ("THIRD_PARTY_NOTICES.md", "SECURITY.md", "notice.md", "README.zh-CN.md", skill):
        write(tmp_path / folder / name, "Some text.")
    babi("skills", "add", tmp_path / folder)
    assert names() == ["pdf"]
