"""Keeps secrets out of requests and records. Workers hold no keys, so the harness blanks them."""

import base64
import re
import urllib.request
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

import msgspec

from babi_common.redaction import Redactor
from babi_common.settings import Keys

T = TypeVar("T")

_LOGIN = re.compile(r"([^\s/:@='\"]*:[^\s/]+)@")


class Secrets:
    """Those of a host: Babi's keys, and the passwords in its proxies' URLs and in `texts`."""

    def __init__(self, keys: Keys, texts: Iterable[str]) -> None:
        self._keys = keys
        self._passwords = list(_passwords([*urllib.request.getproxies().values(), *texts]))

    def redactor(self, workspace: Path) -> Redactor:
        redactor = Redactor(workspace, self._keys)
        for name, value in self._passwords:
            redactor.add(name, value)
        return redactor


def _passwords(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    for login in (login for text in texts for login in _LOGIN.findall(text)):
        yield "URL", f"http://{login}@host"
        yield "PASSWORD", base64.b64encode(unquote(login).encode()).decode()  # As a header has it.


def blanked(redactor: Redactor, value: T) -> T:
    """A request or a record without secrets. Few hold any, so it is first searched as one text."""
    texts = [msgspec.json.encode(value).decode()]
    if "\\\\" in texts[0]:  # JSON inside a string escapes a secret twice.
        texts.append(texts[0].replace("\\\\", "\\").replace('\\"', '"'))
    if redactor.blank(texts) == texts:
        return value
    return msgspec.convert(redactor.blank(msgspec.to_builtins(value)), type(value))
