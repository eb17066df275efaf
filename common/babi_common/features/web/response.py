"""What a server answered, and how that reads as text or as a failure."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from yarl import URL

from babi_common.errors import ToolError
from babi_common.features.web.retries import TransientToolError
from babi_common.provider.failures import retry_after

_PASSING = (408, 425, 429, 500, 502, 503, 504)
_BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf")
# Pages use these names for the larger sets, as browsers do.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "iso8859-1": "cp1252", "utf-8": "utf-8-sig"}

T = TypeVar("T")


@dataclass(frozen=True)
class Response:
    url: URL
    status: int
    reason: str
    headers: Mapping[str, str]
    content_type: str
    charset: str | None
    body: bytes
    cut: bool
    """The body was longer than the cap, and this is its start."""

    @property
    def status_line(self) -> str:
        return f"HTTP {self.status} {self.reason}".strip()

    @property
    def cut_note(self) -> str:
        return f"\n[The download was cut at {len(self.body):,} bytes.]" if self.cut else ""

    def text(self, declared_charset: str | None = None) -> str:
        """The body as text, or a line that describes it if it is not text."""
        try:
            name = codecs.lookup(self.charset or declared_charset or "utf-8").name
            text = self.body.decode(_SUPERSETS.get(name, name), errors="replace")
        except (LookupError, ValueError):
            text = self.body.decode("utf-8-sig", errors="replace")
        kind = self.content_type
        if "\0" in text or (text and kind.startswith(_BINARY_TYPES) and "xml" not in kind):
            return f"[Not text: {len(self.body):,} bytes of {kind or 'binary data'}.]"
        return text

    def json(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise ToolError(f"{self.url.host} sent an unexpected answer: {error}") from None

    def failure(self, message: str) -> ToolError:
        if self.status in _PASSING:
            return TransientToolError(message, retry_after(self.headers))
        return ToolError(message)
