import pytest

from babi_common.errors import ToolError
from babi_common.features.files.listing import list_files
from babi_common.features.files.paths import open_file, resolve, write_atomically
from tests.support.workspace import Tools, git, lay_out, needs_git


@pytest.mark.parametrize(
    "path", ["../secret", "a/../../secret", "up/secret", "link", "dangling", "../workspace2/a"]
)
async def test_no_tool_leaves_the_workspace(tools, workspace, path):
    lay_out(workspace.parent, {"secret": "text", "workspace2/a": "text"})
    for name, target in {"up": "..", "link": "../secret", "dangling": "../new"}.items():
        (workspace / name).symlink_to(target)
    for attempt in (
        tools.read_file(file_path=path),
        tools.read_file(file_path=str(workspace / path)),
        tools.write_file(file_path=path, content="x"),
        tools.edit_file(file_path=path, old_text="text", new_text="x"),
        tools.code_search(pattern="text", path=path),
        tools.glob_files(pattern=f"{path}/*"),
    ):
        with pytest.raises(ToolError, match="outside the workspace"):
            await attempt
    assert await tools.code_search(pattern="text") == "No matches."


@pytest.mark.parametrize("path", ["a\0b", "a/" * 3000, "~/notes"])
def test_a_path_that_cannot_be_meant_is_refused(settings, path):
    with pytest.raises(ToolError):
        resolve(settings, path, write=True)


def test_a_link_made_after_the_check_is_not_followed(settings, workspace):
    lay_out(workspace.parent, {"secret": "text"})
    checked = resolve(settings, "folder/secret", write=True)
    (workspace / "folder").symlink_to("..")
    with pytest.raises(NotADirectoryError):
        open_file(checked)
    with pytest.raises(NotADirectoryError):
        write_atomically(checked, b"x")


async def test_babis_home_is_private_inside_the_workspace_but_for_skills(settings, workspace):
    home = workspace / "state"
    lay_out(workspace, {"state/babi.db": "word", "state/skills/s/a": "word", "dots/babi": "word"})
    (home / "config.toml").symlink_to(workspace / "dots/babi")
    settings = settings.replace(home=home)
    tools = Tools(settings, readable=[home / "skills/s"])
    for path in ("state/babi.db", "state/config.toml", "STATE/config.toml", "dots/babi"):
        with pytest.raises(ToolError, match="private"):
            await tools.read_file(file_path=path)
        with pytest.raises(ToolError, match="private"):
            await tools.write_file(file_path=path, content="x")
    assert await tools.code_search(pattern="word") == "No matches."
    assert await list_files(settings) == []
    assert await tools.code_search(pattern="word", path="state/skills/s") == (
        "state/skills/s/a:1:word"
    )


async def test_a_workspace_may_lie_inside_babis_home(settings, workspace):
    tools = Tools(settings.replace(home=workspace.parent))
    await tools.write_file(file_path="a", content="x")
    assert await tools.glob_files(pattern="*") == "a"


async def test_a_readable_folder_is_read_and_no_more(settings, workspace):
    skill = workspace.parent / "skill"
    lay_out(workspace.parent, {"skill/a.md": "word", "other/secret": "word"})
    (skill / "out").symlink_to("../other/secret")
    (workspace / "swapped").symlink_to("../other")
    tools = Tools(settings, readable=[skill, workspace / "swapped"])
    assert await tools.read_file(file_path=f"{skill}/a.md") == "1\tword"
    assert await tools.glob_files(pattern=f"{skill}/*") == f"{skill}/a.md"
    with pytest.raises(ToolError, match="read-only"):
        await tools.write_file(file_path=f"{skill}/a.md", content="x")
    for path in (f"{skill}/out", "swapped/secret"):
        with pytest.raises(ToolError, match="outside"):
            await tools.read_file(file_path=path)


@needs_git
def test_what_git_obeys_cannot_be_written(settings, workspace):
    git(workspace, "init")
    lay_out(workspace, {"half/objects/a": "", "half/refs/a": "", "tools/check": ""})
    resolve(settings, ".husky/pre-commit", write=True)
    git(workspace, "config", "core.hooksPath", ".husky/_")
    git(workspace, "config", "include.path", "../shared.gitconfig")
    git(workspace, "init", "--bare", "bare")
    (workspace / ".git/hooks/pre-push").symlink_to("../../tools/check")
    (workspace / "alias").symlink_to(".git")
    for path in (
        *(".git/config", ".git/commondir", ".GIT/hooks/pre-commit", "alias/config", "sub/.git"),
        *(".husky/pre-commit", "shared.gitconfig", "tools/check", "bare/config", "half/HEAD"),
    ):
        with pytest.raises(ToolError, match="protected"):
            resolve(settings, path, write=True)
    for path in (".gitignore", ".github/ci.yml", "hooks/use.js", "config", "tools/other"):
        assert resolve(settings, path, write=True) == workspace / path
