"""Rules for the source that no linter checks."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, such as Debian 12's, matches these wrongly. Use an atomic group."""
    sources = list(ROOT.glob("*/babi_*/**/*.py"))
    assert sources
    assert [path for path in sources if re.search(r"(?<!\\)\)[*+?]\+", path.read_text())] == []
