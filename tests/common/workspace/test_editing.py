import asyncio
import errno
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.diffs import MAX_DIFF, unified_diff
from babi_common.errors import ToolError
from babi_common.features.files.editing import replace_text
from babi_common.settings import Keys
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
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"\xef\xbb\xbfa\n\xff\xe9\n", "a", "中", b"\xef\xbb\xbf\xe4\xb8\xad\n\xff\xe9\n"),
        (b"f(a.*)", "(a.*)", r"\1\n", rb"f\1\n"),
    ],
)
async def test_an_edit_changes_only_the_bytes_asked_for(tools, workspace, before, old, new, after):
    lay_out(workspace, {"a": before})
    await tools.edit_file(file_path="a", old_text=old, new_text=new)
    assert (workspace / "a").read_bytes() == after


texts = st.text("ab \n", max_size=12)


@given(texts, texts.filter(bool), texts, texts, st.sampled_from(["\n", "\r\n"]))
def test_an_edit_is_a_plain_replacement_under_any_line_end(start, old, new, end, line_end):
    def saved(text):
        return text.replace("\n", line_end).encode()

    text = f"{start}{old}{end}\n"
    if old != new:
        edited = replace_text(saved(text), old.encode(), new.encode(), every=True)
        assert edited == (saved(text.replace(old, new)), text.count(old))


@pytest.mark.parametrize(
    ("old", "help_given"),
    [
        ("x = 1", "matches 2 times, at lines 2, 4"),
        ("aa", "matches 2 times"),
        ("def f():\n    x = 1", "closest text is at line 1:\ndef f():\n\tx = 1"),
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
