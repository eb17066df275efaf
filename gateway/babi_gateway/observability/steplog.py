"""One JSON line on standard error for each model call, tool call, retry and end of a turn."""

import json
import logging
import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener

import msgspec

from babi_common.events import Event, TurnStart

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
    lines: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    handler, writer = QueueHandler(lines), QueueListener(lines, logging.StreamHandler())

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
            handler.handle(logging.makeLogRecord({"msg": json.dumps(msgspec.to_builtins(line))}))

    writer.start()
    try:
        yield log
    finally:
        writer.stop()
