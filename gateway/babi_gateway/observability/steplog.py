"""One JSON line on standard error for each model call, tool call, retry and end of a turn."""

import json
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import msgspec

from babi_common.events import Event, TurnStart

BATCH_SECONDS = 0.1
"""Waking the thread for each line would take the interpreter from the turns each time."""

# No prompt, answer, argument or output: logs are shared more widely than sessions.
LOGGED_FIELDS = {
    "step": ("number", "model", "finish_reason", "usage", "seconds"),
    "tool_result": ("name", "state", "seconds"),
    "retry": ("model", "wait_seconds"),
    "done": ("steps", "usage"),
    "error": ("code", "steps", "usage"),
}


@contextmanager
def step_log() -> Iterator[Callable[[TurnStart, Event], None]]:
    """Lines are written by a thread, so that a blocked terminal or pipe stalls no turn."""
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    stopping = threading.Event()

    def write() -> None:
        while True:
            batch = [lines.get()]
            stopping.wait(BATCH_SECONDS)
            batch += [lines.get() for _ in range(lines.qsize())]
            with suppress(OSError, ValueError):  # Nobody reads the log.
                for line in filter(None, batch):  # One write each, so workers' lines do not mix.
                    sys.stderr.write(line)
                sys.stderr.flush()
            if None in batch:
                return

    def log(turn: TurnStart, event: Event) -> None:
        kind = str(event.__struct_config__.tag)
        if kind in LOGGED_FIELDS:
            line = {
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "event": kind,
                "session_id": turn.session_id,
                "backend": turn.backend,
                **{name: getattr(event, name) for name in LOGGED_FIELDS[kind]},
            }
            lines.put(json.dumps(msgspec.to_builtins(line)) + "\n")

    (writer := threading.Thread(target=write, daemon=True)).start()
    try:
        yield log
    finally:
        stopping.set()
        lines.put(None)
        writer.join()
