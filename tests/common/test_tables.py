from rich.cells import cell_len

from babi_common.tables import draw_table


def test_cells_stay_text_and_wide_characters_stay_aligned():
    rows = [["写字", "007", "\x1b[2J"], ["a", "1e3", "x\ty"]]
    assert draw_table(["NAME", "COUNT", "NOTE"], rows, numeric=[1]).split("\n") == [
        "NAME  COUNT  NOTE",
        "写字    007  \\x1b[2J",
        "a       1e3  x   y",
    ]


def test_a_wide_table_is_wrapped_and_then_split_with_nothing_lost():
    row = ["key", "字" * 40, "def f():\n    pass\n\nend", "z" * 50]
    for width, parts in (100, 1), (40, 2):
        text = draw_table(["", "one", "two", "three"], [row], width=width)
        assert max(map(cell_len, text.split("\n"))) <= width
        assert [text.count(each) for each in ("key", "字", "z")] == [parts, 40, 50]
        assert "    pass" in text
