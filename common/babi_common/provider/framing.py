"""Turns a response body, however it is framed and split, into its JSON chunks."""

import json
from typing import Any

import msgspec

from babi_common.provider.failures import SOUNDS_FAILED, TransientError

Chunk = dict[str, Any]

DONE: Chunk = {}
"""Stands for `[DONE]`. Compare by identity."""

_BOM = b"\xef\xbb\xbf"
_OBJECT_STARTS = (b"data: {", b"data:{")
_LABELS = (b"event:", b"id:", b":")
_decode = msgspec.json.Decoder().decode


def _parse(data: bytes) -> Any:
    """The JSON value, or None if this is not one (yet)."""
    try:
        try:
            return _decode(data)
        except ValueError:
            # Slower, but takes half a surrogate pair, a raw control character or a bad byte.
            return json.loads(data.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        return None


class ChunkReader:
    """Reads server-sent events, JSON lines, or one plain JSON document."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []  # A JSON value that spans lines.
        self._is_error_event = False
        self._status = ""  # DashScope gives an error's in a comment.
        self._ended_in_cr = False

    def feed(self, received: bytes) -> list[Chunk]:
        if self._ended_in_cr:
            received = received.removeprefix(b"\n")
        self._ended_in_cr = received.endswith(b"\r")
        lines = received.splitlines()
        unfinished = lines.pop() if lines and not received.endswith((b"\n", b"\r")) else None
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line.clear()
        if unfinished:
            self._line.append(unfinished)
        chunks: list[Chunk] = []
        is_plain = not (self._data or self._is_error_event)
        for line in lines:
            if is_plain:  # Nearly every line is empty, a complete chunk, or a label with no effect.
                if not line:
                    continue
                if line.startswith(_OBJECT_STARTS):
                    try:
                        chunks.append(_decode(line[5:]))
                        continue
                    except (ValueError, RecursionError):
                        pass
                elif line.startswith(_LABELS) and not line.rstrip().endswith(b"error"):
                    continue
            self._read_line(line, chunks)
            is_plain = not (self._data or self._is_error_event)
        return chunks

    def finish(self) -> list[Chunk]:
        """What an unclosed last event holds. If it is cut, the reply will not count as whole."""
        chunks: list[Chunk] = []
        self._read_line(b"".join(self._line), chunks)
        if self._data:
            self._add(_parse(b"\n".join(self._data)), chunks)
        return chunks

    def _read_line(self, line: bytes, chunks: list[Chunk]) -> None:
        line = line.removeprefix(_BOM)
        if line.startswith(b"data:"):
            self._read_data(line[5:].strip(), chunks)
        elif not line:
            self._end_event(chunks)
        elif line.startswith(b"event:"):
            self._is_error_event = line[6:].strip() == b"error"
        elif line.startswith(b"error:"):  # llama.cpp
            chunks.append({"error": _parse(line[6:]) or line[6:].decode(errors="replace")})
        elif self._is_error_event and line.startswith(b":HTTP_STATUS/"):
            self._status = line[13:].decode(errors="replace").strip()
        elif not line.startswith((b":", b"id:", b"retry:")):
            self._read_data(line.strip(), chunks)

    def _read_data(self, data: bytes, chunks: list[Chunk]) -> None:
        if data.startswith(b"{") and not self._data:
            if not self._add(_parse(data), chunks):
                self._data.append(data)
        elif data == b"[DONE]":
            self._end_event(chunks)
            chunks.append(DONE)
        elif self._data or data.startswith(b"[{") or data == b"[":
            self._data.append(data)
        elif data.startswith(b"data:"):  # A gateway wrapped the upstream line whole.
            self._read_data(data[5:].strip(), chunks)
        else:
            text = data.decode(errors="replace")
            if text and (self._is_error_event or SOUNDS_FAILED.search(text)):
                chunks.append({"error": text})
            # Any other text is a keep-alive.

    def _end_event(self, chunks: list[Chunk]) -> None:
        if self._data and not self._add(_parse(b"\n".join(self._data)), chunks):
            # Skipping it would silently drop a piece of the reply.
            raise TransientError("The provider sent a chunk that is not JSON.")
        self._data.clear()
        self._is_error_event = False

    def _add(self, value: Any, chunks: list[Chunk]) -> bool:
        if isinstance(value, dict):
            is_error = self._is_error_event
            chunks.append({"error": [value], "status": self._status} if is_error else value)
        elif isinstance(value, list):
            chunks += [item for item in value if isinstance(item, dict)]
        return value is not None
