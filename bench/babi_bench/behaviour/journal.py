"""A probe's side effects: a file that the agent's processes append to, and the harness reads."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

POLL_SECONDS = 0.005
FIRST_TOKEN = "first token shown"


class Entry(msgspec.Struct):
    time: float
    """On the machine's monotonic clock."""
    event: str
    facts: dict[str, Any]


class Journal:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "journal.jsonl"

    def note(self, event: str, /, **facts: Any) -> None:
        line = msgspec.json.encode(Entry(time.monotonic(), event, facts), enc_hook=repr)
        with self._path.open("ab") as file:
            file.write(line + b"\n")

    def entries(self) -> list[Entry]:
        lines = self._path.read_bytes().split(b"\n")[:-1] if self._path.exists() else []
        return [msgspec.json.decode(line, type=Entry) for line in lines]

    def of(self, event: str) -> list[dict[str, Any]]:
        """The facts of each time that this happened."""
        return [entry.facts for entry in self.entries() if entry.event == event]


async def eventually(condition: Callable[[], object], seconds: float = 3600) -> bool:
    """Counts polls and not time, so that a process that a busy machine holds up waits longer."""
    for _ in range(round(seconds / POLL_SECONDS)):
        if condition():
            return True
        await asyncio.sleep(POLL_SECONDS)
    return False
