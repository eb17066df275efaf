"""A command's output as a terminal would leave it, with only its two ends kept."""

import re

HEAD_BYTES = 10_000
TAIL_BYTES = 20_000
MAX_WARNINGS = 20

_CONTROL = re.compile(
    rb"(\r+\n?|\x08+|\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|\(B))"
)
_UNFINISHED = re.compile(rb"(?:\r|\x1b(?:\[[0-?]*|\][^\a\x1b\n]*\x1b?|\()?)\Z")
_LINE_START = (b"\x1b[G", b"\x1b[0G", b"\x1b[1G", b"\x1b[2K", b"\x1b[1000D")
_UP = re.compile(rb"\x1b\[(\d{0,3})[AF]")
_WARNING = re.compile(rb"(?i)warn|error|fail|fatal")


class Output:
    """A line that is drawn again, as a progress bar is, counts only in its last form."""

    def __init__(self, tail_bytes: int = TAIL_BYTES) -> None:
        self._tail_bytes = tail_bytes
        self._data = bytearray()
        self._cut = 0
        """How many bytes are left out after the head."""
        self._held = b""
        """The start of a control sequence, whose rest may follow."""
        self._at_line_start = False
        self._redrawn = 0
        self._warnings: set[bytes] = set()
        self._taken = 0
        """The position up to which a live reader has the output, counting what was cut."""

    def add(self, data: bytes) -> None:
        data, self._held = self._held + data, b""
        if b"\r" in data or b"\x1b" in data or b"\x08" in data:
            if unfinished := _UNFINISHED.search(data, max(len(data) - 1000, 0)):
                data, self._held = data[: unfinished.start()], unfinished[0]
            pieces = _CONTROL.split(data)
            for text, control in zip(pieces[::2], pieces[1::2], strict=False):
                self._write(text)
                self._apply_control(control)
            data = pieces[-1]
        self._write(data)
        if (excess := len(self._data) - HEAD_BYTES - self._tail_bytes) > 0:
            del self._data[HEAD_BYTES : HEAD_BYTES + excess]
            self._cut += excess

    def text(self) -> str:
        data = self._data
        if self._cut:
            note = (
                f"\n[Cut: {self._cut:,} bytes. To see them, send the output to a file in the "
                "workspace and use read_file, or filter it with grep.]\n"
            )
            data = data[:HEAD_BYTES] + note.encode() + data[HEAD_BYTES:]
        text = data.decode(errors="replace")
        if self._redrawn:
            text = f"{text.rstrip()}\n[Lines that were drawn over are left out.]"
        return text

    def untaken(self) -> tuple[bytes, bool]:
        """What a live reader has not taken, and whether some before that is lost."""
        lost = bool(self._cut) and self._taken < HEAD_BYTES + self._cut
        return bytes(self._data[HEAD_BYTES if lost else self._taken - self._cut :]), lost

    def take(self, *, leaving: int) -> None:
        self._taken = self._cut + len(self._data) - leaving

    def _write(self, text: bytes) -> None:
        if text:
            if self._at_line_start and not text.startswith(b"\n"):
                self._erase(lines_above=0)
            self._at_line_start = False
            self._data += text

    def _apply_control(self, control: bytes) -> None:
        """Any other sequence, such as a colour, is dropped."""
        if control.endswith(b"\n"):
            self._data += b"\r\n"  # Kept, since it may be what the command is meant to show.
            self._at_line_start = False
        elif control.startswith(b"\r") or control in _LINE_START:
            self._at_line_start = True
        elif control.startswith(b"\x08"):
            start = self._line_start(len(self._data))
            line = self._data[start:].decode(errors="surrogateescape")
            self._shorten(start + len(line[: -len(control)].encode(errors="surrogateescape")))
        elif up := _UP.fullmatch(control):
            self._erase(lines_above=int(up[1] or 1))

    def _erase(self, lines_above: int) -> None:
        start = self._line_start(len(self._data))
        for _ in range(lines_above):
            start = self._line_start(max(start - 1, 0))
        erased = bytes(self._data[start:])
        self._shorten(start)
        self._redrawn += bool(erased.strip())
        for line in filter(_WARNING.search, erased.split(b"\n")):
            # A bar may count its errors, so lines that differ only in numbers count as one.
            words = re.sub(rb"[^A-Za-z]", b"", line)
            if len(self._warnings) < MAX_WARNINGS and words not in self._warnings:
                self._warnings.add(words)
                self._data += line + b"\n"

    def _line_start(self, position: int) -> int:
        floor = HEAD_BYTES if self._cut else 0
        return max(self._data.rfind(b"\n", floor, position) + 1, floor)

    def _shorten(self, size: int) -> None:
        del self._data[size:]
        self._taken = min(self._taken, self._cut + size)
