"""Compares output with an excerpt in the manual, in which `...` stands for any text."""

import re

VARYING = re.compile(r"[\d,.]+(?= ?(?:ms|s|MB|tokens|in|out)\b)|\b[0-9a-f]{12}\b")


def masked(text):
    """Without times, sizes and ids, or the line breaks and padding that depend on them."""
    return VARYING.sub("N", re.sub(r"([-=])\1{3,}", r"\1\1\1", " ".join(text.split())))


def matches(shown, output):
    pieces = re.split(r"^ *\.\.\.$", shown, flags=re.MULTILINE)
    return re.fullmatch(".*?".join(re.escape(masked(piece)) for piece in pieces), masked(output))
