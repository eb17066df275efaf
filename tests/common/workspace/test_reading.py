import os
import re
import tracemalloc

import pytest

from babi_common.errors import ToolError
from babi_common.features.files.reading import PAGE_BYTES
from tests.support.workspace import lay_out


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("closed", [True, False])
async def test_a_file_reads_the_same_however_it_was_saved(tools, workspace, mark, end, closed):
    lay_out(workspace, {"a": mark + end.join(["一", "", "three"]) + end * closed})
    assert await tools.read_file(file_path="a") == "1\t一\n2\t\n3\tthree"
    assert await tools.read_file(file_path="a", offset=3, limit=1) == "3\tthree"
    with pytest.raises(ToolError, match="offset 4 is past the end: a has 3 lines"):
        await tools.read_file(file_path="a", offset=4)
    with pytest.raises(ToolError, match="has 3 lines"):
        await tools.read_file(file_path="a", offset=99)


@pytest.mark.parametrize("width", [1, 300])
async def test_following_the_notes_reads_every_line_once(tools, workspace, width):
    lines = [f"{number}" + "字" * width for number in range(4100)]
    lay_out(workspace, {"a": "\n".join(lines)})
    seen, offset = [], 1
    while offset:
        page = await tools.read_file(file_path="a", offset=offset)
        seen += re.findall(r"^(\d+)\t(.*)", page, re.MULTILINE)
        offset = (note := re.search(r"offset=(\d+)", page)) and int(note[1])
    assert seen == [(str(number), line) for number, line in enumerate(lines, 1)]


async def test_a_huge_line_is_cut_and_passed_in_bounded_memory(tools, workspace):
    lay_out(workspace, {"a": b"x" * 40_000_000 + b"\nnext\n"})
    tracemalloc.start()
    first = await tools.read_file(file_path="a")
    second = await tools.read_file(file_path="a", offset=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert f"tail -c +{PAGE_BYTES + 1} " in first
    assert "offset=2" in first
    assert second == "2\tnext"
    assert peak < 8_000_000


async def test_bytes_that_are_not_utf8_are_marked(tools, workspace):
    lay_out(workspace, {"a": b"caf\xe9\n"})
    assert (await tools.read_file(file_path="a")).startswith("1\tcaf\ufffd\n[\ufffd stands for")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing", "missing: No such file"),
        ("folder", "A folder, not a file"),
        ("", "A folder, not a file"),
        ("pipe", "Not a regular file"),
        ("binary", "binary file"),
        ("wide", "UTF-16"),
        ("loop", "Not a regular file"),
        ("x" * 300, "too long"),
    ],
)
async def test_what_cannot_be_read_is_named(tools, workspace, name, cause):
    lay_out(workspace, {"folder/a": "", "binary": b"\x7fELF\0", "wide": "hi".encode("utf-16")})
    os.mkfifo(workspace / "pipe")
    (workspace / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=cause) as raised:
        await tools.read_file(file_path=name)
    assert str(workspace) not in raised.value.message


@pytest.mark.parametrize(
    ("asked", "meant"),
    [
        ("src/order.py", "`src/orders.py`"),
        ("orders.py", "`src/orders.py`"),
        ("workspace/src/Orders.py ", "`src/orders.py`"),
        ("/made-up/src/orders.py", "`src/orders.py`"),
        ("web/app.js", "`web/app.tsx`"),
        ("index.md", "`a/index.md` or `b/index.md`"),
        ("build.lg", "`build.log`"),
        ("nothing.c", None),
    ],
)
async def test_a_missing_files_error_names_the_nearest(tools, workspace, asked, meant):
    names = ["src/orders.py", "web/app.tsx", "a/index.md", "b/index.md", "build.log"]
    lay_out(workspace, dict.fromkeys(names, "") | {".gitignore": "*.log"})
    for attempt in (
        lambda: tools.read_file(file_path=asked),
        lambda: tools.edit_file(file_path=asked, old_text="a", new_text="b"),
        lambda: tools.code_search(pattern="a", path=asked),
    ):
        with pytest.raises(ToolError) as raised:
            await attempt()
        assert raised.value.message.endswith(f"Did you mean {meant}?" if meant else "directory.")
