import asyncio
import errno
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.diffs import MAX_DIFF, unified_diff
from babi_common.errors import ToolError
from babi_common.features.files.matching import replace_text
from babi_common.settings import Keys, Rule
from tests.support.workspace import Tools, lay_out


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\rb\r", "a\nb", "x\ny", b"x\ry\r"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nc\nd", b"a\r\nB\nc\r\nd\n"),
        (b"a\nb\r\nc\nd", "a\nb\nc\nd", "b\nc\nd", b"b\r\nc\nd"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\n", "a\r\n", "a\n", b"a\nb\n"),
        (b"\xef\xbb\xbfa\n\xff\xe9\n", "a", "中", b"\xef\xbb\xbf\xe4\xb8\xad\n\xff\xe9\n"),
        (b"f(a.*)", "(a.*)", r"\1\n", rb"f\1\n"),
    ],
)
async def test_an_edit_changes_only_the_bytes_asked_for(tools, workspace, before, old, new, after):
    lay_out(workspace, {"a": before})
    await tools.edit_file(file_path="a", old_text=old, new_text=new)
    assert (workspace / "a").read_bytes() == after


texts = st.text("ab\n", max_size=12)


@given(texts, texts.filter(bool), texts, texts, st.sampled_from(["\n", "\r\n"]))
def test_an_edit_is_a_plain_replacement_under_any_line_end(start, old, new, end, line_end):
    def saved(text):
        return text.replace("\n", line_end)

    text = f"{start}{old}{end}\n"
    if old != new:
        edited = replace_text(saved(text), old, new, every=True)
        assert edited == (saved(text.replace(old, new)), text.count(old), "")


@pytest.mark.parametrize(
    ("old", "help_given"),
    [
        ("x = 1", "matches 2 times, at lines 2, 4"),
        ("aa", "matches 2 times"),
        ("def f():\n    x = 2", "closest text is at line 1:\ndef f():\n\tx = 1"),
        ("def ff():", "closest text is at line 1"),
        ("1\tdef f():", "line numbers"),
        ("nothing like it", "Read the file again"),
        ("", "empty"),
        ("new", "the same"),
    ],
)
async def test_a_failed_edit_helps_and_changes_nothing(tools, workspace, old, help_given):
    text = "def f():\n\tx = 1\naaa\nx = 1\n"
    lay_out(workspace, {"a": text})
    with pytest.raises(ToolError, match=re.escape(help_given)):
        await tools.edit_file(file_path="a", old_text=old, new_text="new")
    assert (workspace / "a").read_text() == text


async def test_a_write_keeps_the_mode_and_the_link_to_the_file(tools, workspace):
    lay_out(workspace, {"run.sh": "old"})
    (workspace / "run.sh").chmod(0o751)
    (workspace / "link").symlink_to("run.sh")
    await tools.write_file(file_path="link", content="new\r\n")
    assert (workspace / "run.sh").read_bytes() == b"new\r\n"
    assert (workspace / "run.sh").stat().st_mode & 0o777 == 0o751
    assert (workspace / "link").is_symlink()


async def test_a_full_disk_is_named_and_loses_nothing(tools, workspace, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    lay_out(workspace, {"a": "precious"})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match=r"No space left on device\. It is unchanged"):
        await tools.write_file(file_path="a", content="new")
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {"a": "precious"}


@pytest.mark.parametrize("name", ["pipe", "folder", "new/", "folder/a/b"])
async def test_only_a_regular_file_is_written(tools, workspace, name):
    lay_out(workspace, {"folder/a": ""})
    os.mkfifo(workspace / "pipe")
    with pytest.raises(ToolError, match=name):
        await tools.write_file(file_path=name, content="x")
    assert sorted(os.listdir(workspace)) == ["folder", "pipe"]


async def test_edits_from_several_turns_all_land(tools, workspace):
    lay_out(workspace, {"a": "".join(f"<{n}>" for n in range(20))})
    edits = [tools.edit_file(file_path="a", old_text=f"<{n}>", new_text="x") for n in range(20)]
    await asyncio.gather(*edits)
    assert (workspace / "a").read_text() == "x" * 20


def patched(old, diff):
    lines, result, done = old.splitlines(keepends=True), [], 0
    diff = diff.replace("\n\\ No newline at end of file\n", "\0")
    for line in re.findall("[^\n\0]*[\n\0]", diff)[2:]:
        if hunk := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(hunk[1]) - (not hunk[2])
            result, done = result + lines[done:start], start
            continue
        if line[0] in " -":
            assert lines[done] == line[1:].rstrip("\0")
            done += 1
        if line[0] in " +":
            result.append(line[1:].rstrip("\0"))
    return "".join(result + lines[done:])


documents = st.lists(st.sampled_from(["a\n", "b\n", "\n", "c"]), max_size=12).map("".join)


@given(documents, documents, documents, documents)
def test_a_diff_turns_the_old_text_into_the_new(start, old, new, end):
    old, new = start + old + end, start + new + end
    assert patched(old, unified_diff("a", old.encode(), new.encode())) == new


def test_a_diff_of_large_or_binary_files_is_short():
    old, new = (b"".join(b"%d\n" % (n * step % 997) for n in range(50_000)) for step in (3, 7))
    diff = unified_diff("a", old, new)
    assert diff.endswith("is cut.]\n")
    assert len(diff) < MAX_DIFF + 100
    assert unified_diff("a", b"\0", b"x") == "Binary files a/a and b/a differ\n"


KEY = "sk-0123456789"


@pytest.mark.parametrize(
    ("stored", "seen"), [(f"K={KEY}\n".encode(), "K=[key]\n"), (b"# caf\xe9\n", "# caf\ufffd\n")]
)
async def test_a_rewrite_cannot_lose_what_the_model_was_not_shown(settings, stored, seen):
    tools, file = Tools(settings.replace(keys=Keys(openai=KEY))), settings.workspace / "a"
    file.write_bytes(stored)
    with pytest.raises(ToolError, match="would lose"):
        await tools.write_file(file_path="a", content=f"{seen}more\n")
    with pytest.raises(ToolError, match="either side of it"):
        await tools.edit_file(file_path="a", old_text=seen, new_text="")
    assert file.read_bytes() == stored
    for _ in range(2):  # The marks are ordinary text elsewhere.
        await tools.write_file(file_path="b", content=seen)


BOM = b"\xef\xbb\xbf"
LATIN = b"# caf\xe9\nx = 1\n"


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (BOM + b"a\r\nb\r\n", "a\n中\n", BOM + "a\r\n中\r\n".encode()),
        (BOM + b"a\r\n", "\ufeffb\r\nc\n", BOM + b"b\r\nc\r\n"),
        (b"a\n", "\ufeffb\r\nc\rd\r\n", b"b\nc\rd\n"),
        (b"a\rb\r", "c\nd\n", b"c\rd\r"),
        (b"a\r\n", "b", b"b\r\n"),
        (b"a\nb", "c\nd\n", b"c\nd"),
        (b'h\r\n"a\nb"\r\n', 'h\n"a\nb"\nc\n', b'h\r\n"a\nb"\r\nc\r\n'),
        (b'"a\nb"\r', '"a\nc"\n', b'"a\nc"\r'),
        (b"a\r\n", "", b""),
        (b"", "\ufeffa\r\nb", BOM + b"a\r\nb"),
        (LATIN, "x = 2\n", b"x = 2\n"),
    ],
)
async def test_a_write_keeps_the_files_conventions(tools, workspace, before, content, after):
    lay_out(workspace, {"a": before})
    result = await tools.write_file(file_path="a", content=content)
    assert (workspace / "a").read_bytes() == after
    assert ("The file still has" in result.text) == (after != content.encode())


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "a\r\n", "x\ny\n", b"x\r\ny\r\nb\r\n"),
        (BOM + b"a\n", "\ufeffa", "b\na", BOM + b"b\na\n"),
        (b"a\nb\n", "b\n", "c", b"a\nc\n"),
        (b"a\nb\r\n", "b\n", "", b"a\n"),
        (b"a\nb", "b\n", "b\nc\n", b"a\nb\nc"),
        (b"a\nb", "b", "b\n", b"a\nb\n"),
        (LATIN, "1", "2", LATIN.replace(b"1", b"2")),
    ],
)
async def test_an_edit_keeps_the_files_conventions(tools, workspace, before, old, new, after):
    lay_out(workspace, {"a": before})
    await tools.edit_file(file_path="a", old_text=old, new_text=new)
    assert (workspace / "a").read_bytes() == after


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        (LATIN, "other than UTF-8"),
        ("# 联通的价格\nx = 1\n".encode("gbk"), "other than UTF-8"),
        (b"#!/bin/python\n# -*- coding: latin-1 -*-\nx = 1\n", "latin-1"),
        (b'<?xml version="1.0" encoding="GBK"?>\n<a>x = 1</a>\n', "GBK"),
        *[("x = 1\n".encode(name), "UTF-16") for name in ("utf-16", "utf-16-be", "utf-32")],
        (b"%PDF-1.4\0x = 1", "binary|document"),
    ],
)
async def test_utf_8_does_not_enter_a_file_in_another_encoding(tools, workspace, before, cause):
    lay_out(workspace, {"a": before})
    with pytest.raises(ToolError, match=cause):
        await tools.write_file(file_path="a", content=before.decode("ascii", "ignore") + "é")
    with pytest.raises(ToolError, match=cause):
        await tools.edit_file(file_path="a", old_text="x = 1", new_text="é")
    assert (workspace / "a").read_bytes() == before


async def test_replace_all_does_not_cut_a_character_in_half(tools, workspace):
    lay_out(workspace, {"a": "表 C:\\x".encode("shift_jis")})
    with pytest.raises(ToolError, match="half of a character"):
        await tools.edit_file(file_path="a", old_text="\\", new_text="/", replace_all=True)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_an_edit_shows_the_edited_lines(tools, workspace, end):
    lay_out(workspace, {"a": "\ufeff" + end.join("abcdefghijklmnop")})
    result = await tools.edit_file(file_path="a", old_text="b", new_text="B\nC")
    assert result.text == "Edited a: 1 replacement.\n1\ta\n2\tB\n3\tC\n4\tc\n5\td\n6\te"
    result = await tools.edit_file(file_path="a", old_text="p", new_text=("x" * 500 + "\n") * 99)
    assert result.text.endswith("…\n[More lines are not shown.]")


async def test_a_write_over_an_unread_file_says_what_it_replaced(tools, workspace):
    lay_out(workspace, {"a": "kept\nprecious\n", "b": "1\n2\n", "c": b"\x7fELF\0", "d": "read\n"})
    await tools.read_file(file_path="b", limit=1)
    await tools.read_file(file_path="d")
    said = [(await tools.write_file(file_path=name, content="kept\n")).text for name in "abcda"]
    assert said[0].endswith("not read, of 2 lines and 14 bytes. 1 line of it went:\n2\tprecious")
    assert "read only in part" in said[1]
    assert said[2].endswith("not read, of 5 bytes.")
    assert said[3:] == ["Wrote 5 bytes to d.", "Wrote 5 bytes to a."]


async def test_results_show_nothing_that_read_file_may_not(settings, workspace):
    tools = Tools(settings.replace(permissions=(Rule("deny", "read_file", "a"),)))
    lay_out(workspace, {"a": "private\nword\n"})
    with pytest.raises(ToolError) as failure:
        await tools.edit_file(file_path="a", old_text="privat e", new_text="")
    edited = await tools.edit_file(file_path="a", old_text="word", new_text="x")
    written = await tools.write_file(file_path="a", content="")
    assert "private" not in failure.value.message + edited.text + written.text


@pytest.mark.parametrize(
    ("name", "text", "old", "new", "warning"),
    [
        ("a.py", "def f():\n    return 1\n", "    return", "return", "Python 3"),
        ("a.PY", "def f():\n    x\n    return 1\n", "    return", "return", "outside function"),
        ("a.py", "\ufeffx = 1\r\n", "1", "2", None),
        ("a.json", '\ufeff{"a": 1}', "1", "1,", "not valid JSON: .* line 1"),
        ("a.json", "[1]", "1", "NaN", "NaN is not"),
        ("a.json", "// A comment\n[1]", "1", "2", None),
        ("a.yml", "a: 1\nb: 2\n", "b", " b", "not valid YAML: .* line 2"),
        ("a.yaml", "a: &x 1\nb: *x\n", "&x", "", r"\*x has no anchor"),
        ("a.yaml", "a: 1\n", "1", "!Ref b\n---\nc: " + "[" * 300 + "]" * 300, None),
        ("a.toml", "a = 1\n", "1", "1\na = 2", "not valid TOML: .*line 2"),
        ("Makefile", "a:\n\tb\n", "\tb", "\tb\n    c", "tabs and spaces"),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_an_edit_that_breaks_a_file_is_saved_with_a_warning(
    tools, workspace, name, text, old, new, warning
):
    lay_out(workspace, {name: text})
    result = await tools.edit_file(file_path=name, old_text=old, new_text=new)
    assert re.search(f"Warning: .*{warning}", result.text) if warning else "Warn" not in result.text
    assert new in (workspace / name).read_text()


async def test_a_file_that_the_agent_broke_is_warned_of_until_it_is_fixed(tools):
    results = [await tools.write_file(file_path="a.json", content=c) for c in ("[", "[1", "[1]")]
    assert ["Warning" in result.text for result in results] == [True, True, False]
