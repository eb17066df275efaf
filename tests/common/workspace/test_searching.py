import asyncio
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.errors import ToolError
from babi_common.features.files import listing, searching
from babi_common.features.files.listing import Tree, list_files
from babi_common.features.files.searching import MAX_FILES, MAX_MATCHES
from babi_common.settings import Settings
from tests.support.workspace import Tools, lay_out, needs_ripgrep


@pytest.fixture(params=[pytest.param("ripgrep", marks=needs_ripgrep), "python"])
def tools(request, tools, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(listing, "find_program", lambda *_: None)
    return tools


async def test_gitignore_is_honoured_from_any_folder(tools, settings, workspace):
    kept = [".hidden/a", "a b/[c]/x", "keep.log", "src/build", "src/top", "src/x.log"]
    ignored = ["a.log", "a b/[c]/x.log", "build/a", "top", "src/gen/a", ".git/a", "src/.git/a"]
    lay_out(workspace, dict.fromkeys(kept + ignored, "word"))
    rules = (
        b"\xef\xbb\xbf*.log\r\n# \xd6\xd0\r\n\r\n!keep.log\r\nbuild/\r\n/top \r\nsrc/gen\r\n[\r\n"
    )
    lay_out(workspace, {".gitignore": rules, "src/.gitignore": "!x.log", ".ignore": "*"})
    lay_out(workspace.parent, {".gitignore": "*"})
    os.mkfifo(workspace / "pipe")

    async def found(**where):
        lines = await tools.code_search(pattern="word", **where)
        return [line.removesuffix(":1:word") for line in lines.split("\n")]

    assert await found() == kept
    assert await found(path="src") == kept[3:]
    assert await found(path="a b/[c]") == ["a b/[c]/x"]
    assert await found(path="build") == ["build/a"]
    assert await found(path="a.log") == ["a.log"]
    assert await list_files(settings) == sorted([*kept, ".gitignore", ".ignore", "src/.gitignore"])


async def test_the_repositorys_rules_apply_to_a_workspace_inside_it(tools, workspace):
    lay_out(workspace.parent, {".git/HEAD": "", ".gitignore": "*.log", "beside": ""})
    lay_out(workspace, {"a.log": "", "a.py": ""})
    assert await tools.glob_files(pattern="**") == "a.py"
    lay_out(workspace.parent, {".gitignore": "workspace"})
    assert await tools.glob_files(pattern="**") == "a.log\na.py"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.py", "a.py"),
        ("**/*.py", "a.py src/b.py src/深/c.py"),
        ("./src/*", "src/b.py src/b.ts"),
        ("src/**/?.py", "src/b.py src/深/c.py"),
        ("*/b.{py,ts}", "src/b.py src/b.ts"),
        ("{a.py,src/*.ts}", "a.py src/b.ts"),
        ("**/[!ab].py", "src/深/c.py"),
        ("src", "src/b.py src/b.ts src/深/c.py"),
        ("src/b.ts", "src/b.ts"),
        ("*.ts", "No files match. Use **/ to look in subfolders too."),
        ("nowhere/**", "No files match."),
    ],
)
async def test_globs(tools, workspace, pattern, expected):
    lay_out(workspace, dict.fromkeys(["a.py", "src/b.py", "src/b.ts", "src/深/c.py"], ""))
    assert (await tools.glob_files(pattern=pattern)).replace("\n", " ") == expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("^one$", ["crlf:1:one", "plain:1:one"]),
        ("(?i)TWO", ["crlf:2:two", "plain:3:-two 中文"]),
        ("-two", ["plain:3:-two 中文"]),
        (r"\s\w文", ["plain:3:-two 中文"]),
        ("(?<!-)two", ["crlf:2:two"]),
        (r"o\z", ["crlf:2:two"]),
        ("^$", ["plain:2:"]),
        (r"one\s+two", ["No matches."]),
        ("caf", ["latin:1:caf\ufffd", "\ufffd:1:cafe"]),
        ("end", [f"long:1:{'长' * 300} [line cut]"]),
    ],
)
async def test_searches(tools, workspace, pattern, expected):
    files = {"plain": "one\n\n-two 中文", "crlf": "\ufeffone\r\ntwo\r\n", "latin": b"caf\xe9\n"}
    files |= {"binary": b"one\n" * 50_000 + b"\0", "long": "长" * 5000 + "end", "\udcff": "cafe"}
    lay_out(workspace, files)
    assert (await tools.code_search(pattern=pattern)).split("\n") == expected


async def test_long_results_are_cut_at_the_same_place(tools, workspace):
    names = [f"{number:04}" for number in range(MAX_FILES + 7)]
    lay_out(workspace, dict.fromkeys(names, "word"))
    *files, note = (await tools.glob_files(pattern="*")).split("\n")
    assert (files, note[:19]) == (names[:MAX_FILES], "[Cut: 7 more files.")
    *lines, note = (await tools.code_search(pattern="word")).split("\n")
    assert lines == [f"{name}:1:word" for name in names[:MAX_MATCHES]]
    assert "507 files" in note


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"pattern": "f("}, "not valid"),
        ({"pattern": r"a\nb"}, "line break"),
        ({"pattern": "((a{999}){999}){999}"}, "repeats"),
        ({"pattern": "(?=a)(a|aa)+$"}, "took too long"),
        ({"pattern": "a", "path": "nowhere"}, "nowhere: No such file"),
    ],
)
async def test_a_bad_search_is_refused(tools, workspace, monkeypatch, arguments, cause):
    monkeypatch.setattr(searching, "MATCH_SECONDS", 0.05)
    lay_out(workspace, {"a": "a" * 80 + "!"})
    with pytest.raises(ToolError, match=cause):
        await tools.code_search(**arguments)


async def test_a_ripgrep_in_the_workspace_is_never_run(settings, workspace, monkeypatch):
    lay_out(workspace, {"bin/rg": "#!/bin/sh\n: > ran"})
    (workspace / "bin/rg").chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace}/bin:bin")
    assert await Tools(settings).glob_files(pattern="**") == "bin/rg"
    assert not (workspace / "ran").exists()


pieces = st.sampled_from(["a", "b", "ab", "*", "**", "?", "a*", "[ab]", "[!a]", "*.c", "{a,ab}"])
rule = st.tuples(
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(pieces, min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "", "/"]),
).map("".join)
rules = st.lists(rule, max_size=4).map("\n".join)


@needs_ripgrep
@given(rules, rules, st.sampled_from(["", "a", "a/b"]))
def test_both_walkers_read_any_gitignore_alike(outer, inner, start):
    async def both(root):
        tree = Tree.at(Settings(workspace=root), root / start)
        return await tree.ripgrep_files("--files"), await listing.in_thread(tree.walk)

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        names = ["ab", "x.c", "a/ab", "a/a/b", "a/b/a", "a/b/x.c", "a/b/b/ab", "b/a"]
        lay_out(root, dict.fromkeys(names, "") | {".gitignore": outer, "a/.gitignore": inner})
        by_ripgrep, by_python = asyncio.run(both(root))
    assert sorted(by_ripgrep) == sorted(by_python)


async def test_brackets_in_a_folder_that_exists_are_its_name(tools, workspace):
    lay_out(workspace, {"app/[id]/edit/page.tsx": "", "app/i/a.tsx": ""})
    assert await tools.glob_files(pattern="app/[id]/**/*.tsx") == "app/[id]/edit/page.tsx"
    assert await tools.glob_files(pattern="app/[di]/*.tsx") == "app/i/a.tsx"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"glob": "*.py"}, "a.py src/b.py src/deep/c.py"),
        ({"glob": "*.{ts,md}, a.py"}, "a.py src/b.ts"),
        ({"glob": "*.py,!deep"}, "a.py src/b.py"),
        ({"glob": "!*.py"}, "src/b.ts"),
        ({"glob": "src/*.py"}, "src/b.py"),
        ({"glob": "src/**/*.py", "path": "src"}, "src/b.py src/deep/c.py"),
        ({"glob": "deep/*", "path": "src"}, "src/deep/c.py"),
    ],
)
async def test_a_search_keeps_to_the_files_of_a_glob(tools, workspace, arguments, expected):
    names = ["a.py", "src/b.py", "src/b.ts", "src/deep/c.py", "ignored.py"]
    lay_out(workspace, dict.fromkeys(names, "word") | {".gitignore": "ignored.py"})
    found = await tools.code_search(pattern="word", **arguments)
    assert found.replace(":1:word", "").split() == expected.split()


async def test_a_search_shows_the_lines_around_its_matches(tools, workspace):
    lay_out(workspace, {"d/a": "\ufeffa\r\nX\r\nb\r\nx\r\nc\r\nd\r\ne\r\nx\r\n", "d/b": "x"})
    found = await tools.code_search(pattern="x", path="d", context_lines=1, ignore_case=True)
    first = "d/a-1-a d/a:2:X d/a-3-b d/a:4:x d/a-5-c"
    assert found.split("\n") == f"{first} -- d/a-7-e d/a:8:x -- d/b:1:x".split()
    for pattern in ("*", "d/*"):
        assert await tools.glob_files(pattern=pattern, path="d") == "d/a\nd/b"
