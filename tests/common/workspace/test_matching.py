"""Edits whose old_text differs from the file in its indent, its spaces or its signs."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_common.errors import ToolError
from babi_common.features.files.matching import replace_text

HEAD = "class A:\n    def f(self):\n"
METHOD = f"{HEAD}        x = 1\n        return x\n"


def body(*lines):
    return HEAD + "".join(f"        {line}\n" for line in lines)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new", "after"),
    [
        ("    return x", "    log()\n    return x", body("x = 1", "log()", "return x")),
        ("    x = 1\n", "    x = 2\n    y = 3\n", body("x = 2", "y = 3", "return x")),
        ("    x = 1\n", "", body("return x")),
        ("x = 1\n", "", body("return x")),
        ("return x", "log()\nreturn x + 1", body("x = 1", "log()", "return x + 1")),
        ("return x", "if x:\n    return x", body("x = 1", "if x:", "    return x")),
        ("return x", "log()\n        return x", body("x = 1", "log()", "return x")),
        ("return x", "return x\n\n\ndef g(): ...", f"{METHOD}\n\ndef g(): ...\n"),
        ("x = 1\n        return x", "y = 2\n        return y", body("y = 2", "return y")),
        ("x = 1\nreturn x", "if a:\n    b\nreturn 1", body("if a:", "    b", "return 1")),
        ("          x = 1\n          return x", "          pass", body("pass")),
        ("\t\tx = 1\n\t\treturn x\n", "\t\tif a:\n\t\t\tb\n", body("if a:", "    b")),
        ("\nx = 1  \n", "\nx = 1  \ny = 2\nx = 3\n", None),
        ("        x = 1 \n        return x ", "        return 1", body("return 1")),
    ],
)
def test_new_lines_land_at_the_files_indent(old, new, after, end):
    after = after or body("x = 1", "y = 2", "x = 3", "return x")
    edited = replace_text(METHOD.replace("\n", end), old, new, every=False)
    assert edited.text == after.replace("\n", end)


@pytest.mark.parametrize(
    ("text", "old", "new", "after"),
    [
        ("  a\n    a\n", "  a", "  b", "  b\n    a\n"),
        (
            "\tif a {\n\t\tb\n",
            "    if a {\n        b",
            "    if a {\n        c",
            "\tif a {\n\t\tc\n",
        ),
        ("a  \nb  \nc\n", "a\nb\n", "a\nB\n", "a  \nB\nc\n"),
        ("a\n  \nb\n  c", "a\n\nb\n", "A\n\nb\n", "A\n  \nb\n  c"),
        ('f("a") “z”', "f(“a”)", "f(“a”, “b”)", 'f("a", "b") “z”'),
        ("It’s “on” — go\u00a0now", 'It\'s "on" - go now', 'It\'s "off" - go now', None),
    ],
)
def test_what_the_model_left_alone_stays_as_the_file_has_it(text, old, new, after):
    assert replace_text(text, old, new, every=False).text == (after or text.replace("on", "off"))


def test_replace_all_fits_each_match():
    for old in ("  a", "  a "):
        assert replace_text("  a\n    a\n", old, "  b\n  a", True).text.split("\n")[1:4] == [
            *("  a", "    b", "    a")
        ]


@pytest.mark.parametrize(
    ("text", "old", "new", "cause"),
    [
        (METHOD, "x = 1", "x = 1\ny = 2", "line 3 is indented by 8 spaces"),
        (METHOD, "    return x", "return x", "indented by 8 spaces"),
        (METHOD, "return x", "log()\n\nreturn 2", "indented by 8 spaces"),
        (f"{METHOD}y", "    return x\ny", "    log()\n    return x\ny", "indented by 8 spaces"),
        (METHOD, "def f(self):\nx = 1", "", "not found"),
        ("a\n  b\n", "    a\n      b", "a\nc", "not found"),
        ("a \nb\n  a\n  b\n", "a\nb", "c", "2 times, at lines 1, 3"),
        ("max = 1 \ny = 10", "x = 1\ny = 1", "", "not found"),
        ("a b", "a  b", "", "not found"),
    ],
)
def test_an_edit_with_two_readings_is_refused(text, old, new, cause):
    with pytest.raises(ToolError, match=cause):
        replace_text(text, old, new, every=False)


blocks = st.lists(st.tuples(st.integers(0, 2), st.sampled_from("abc")), max_size=4).map(
    lambda lines: "".join(f"{'    ' * depth}{word}\n" for depth, word in lines)
)


@given(blocks, blocks, st.integers(0, 3), st.integers(0, 3), st.sampled_from(["    ", "\t"]))
def test_a_uniform_indent_makes_no_difference(old, new, true, given, unit):
    def at(depth, block, unit="    "):
        return textwrap.indent(block, "    " * depth).replace("    ", unit)

    old, new = f"old\n{old}end\n", f"new\n{new}end\n"
    text = f"start\n{at(true, old, unit)}{unit}rest\n"
    edited = replace_text(text, at(given, old), at(given, new), every=False)
    is_told = true or "\n " in old
    if is_told or unit != "\t":
        assert edited.text == f"start\n{at(true, new, unit)}{unit}rest\n"


pieces = st.lists(st.sampled_from([*"ab \t\n'’", "\r\n", "  "]), max_size=8).map("".join)


@given(pieces, pieces, pieces, st.booleans())
def test_any_edit_is_made_or_refused_and_the_rest_stays(text, old, new, every):
    try:
        edited = replace_text(f"<\n{text}\n>", old, new, every or not old.strip())
    except ToolError:
        return
    assert (edited.text[0], edited.text[-1]) == ("<", ">")
