"""The package versions that a contestant asks for, as the user wrote them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from babi_common.errors import InputError


@dataclass
class Wanted:
    pins: list[Requirement] = field(default_factory=list)
    day: date | None = None
    dated: list[Requirement] = field(default_factory=list)
    """The packages that `day` is for. With none, it is for the contestant's framework."""


def read_wanted(texts: Sequence[str]) -> Wanted:
    """Each is `PACKAGE==VERSION` or another requirement, `DATE`, or `PACKAGE@DATE`."""
    wanted = Wanted()
    for text in texts:
        name, _, last = (part.strip() for part in text.rpartition("@"))
        if re.fullmatch(r"\d[\d\W]*(T.*)?", last):
            if (day := _day(last)) != (wanted.day or day):
                raise InputError("a contestant takes one date")
            wanted.day = day
            wanted.dated += [_requirement(name, needs_version=False)] if name else []
        else:
            wanted.pins.append(_requirement(text, needs_version=True))
    return wanted


def package_name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _day(text: str) -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        day = None
    if day is None or str(day) != text:
        raise InputError(
            f"{text} is not a date. Write one as 2026-01-02, or a package and its version, as in "
            "langchain==1.2.0"
        )
    if day > max(date.today(), datetime.now(UTC).date()):
        raise InputError(f"{day} is in the future")
    return day


def _requirement(text: str, *, needs_version: bool) -> Requirement:
    try:
        found = Requirement(text)
    except InvalidRequirement:
        found = None
    if not found or found.marker or found.url or (needs_version and not found.specifier):
        raise InputError(
            "write a package and its version, as in langchain==1.2.0, or a date, as in 2026-01-02"
        )
    return found
