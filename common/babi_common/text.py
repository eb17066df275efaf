"""Makes text from models, tools and files fit to store and to show."""

import re
from collections.abc import Sequence

# C0 and C1 controls but tab and newline, and the marks that reorder what a reader sees.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_PASSWORD = re.compile(r'(://[^\s/:@"\\]{0,200}:)[^\s/"\\]{1,500}@')


def printable(text: str) -> str:
    """The text with each control character escaped, such as `\\x1b`, so that none can hide."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def start_and_end(text: str, length: int) -> str:
    """The start of the first line, which says what failed, and the end, which says why."""
    if len(text) <= length:
        return text
    start = text.partition("\n")[0][: length // 4]
    return f"{start} … {text[len(start) + 3 - length :]}"


def fenced(text: str, language: str) -> str:
    """A Markdown code block that no run of backticks in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def first_few(items: Sequence[str], most: int) -> list[str]:
    """The first items, and then `and 3 more` if there are others."""
    more = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return [*items[:most], *more]


def without_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(r"\1[key]@", text)


def well_formed(text: str) -> str:
    """Joins surrogate pairs that arrived in two pieces, and replaces lone halves."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
