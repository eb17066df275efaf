"""The requests that went to a model: to show them, to write them to a file, and to price them."""

from __future__ import annotations

import json
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import msgspec

from babi_common.errors import InputError
from babi_common.events import Notice, Usage
from babi_gateway.terminal.printer import printable_json

if TYPE_CHECKING:
    from babi_bench.runs.prices import Prices
    from babi_common.agent.context import Context
    from babi_common.provider.client import ModelCall
    from babi_common.redaction import Redactor

MAX_KEPT = 200

_BASE64 = re.compile(r"([A-Za-z0-9+/]{40})([A-Za-z0-9+/]{4000,}=*)")


@dataclass
class SentRequest:
    number: int
    """From 1, among the process's requests."""
    time: float
    session_id: str
    worker: str
    call: ModelCall
    redactor: Redactor

    @property
    def body(self) -> Any:
        """A key that the user pasted into a message is blanked."""
        return self.redactor.blank(msgspec.to_builtins(self.call.body))

    def to_json(self) -> bytes:
        endpoint = self.call.endpoint  # Its URL's path and query can hold a secret.
        about = {"time": self.time, "session_id": self.session_id, "worker": self.worker}
        about |= {"host": endpoint.host, "protocol": endpoint.protocol, "body": self.body}
        return printable_json(msgspec.json.encode(about).decode()).encode()

    def to_text(self) -> str:
        """With the conversation last, where a terminal shows it, and images cut short."""
        fields = sorted(self.body.items(), key=lambda field: field[0] in ("messages", "input"))
        text = json.dumps(dict(fields), ensure_ascii=False, indent=2)
        return _BASE64.sub(lambda found: f"{found[1]}… ({len(found[2]):,} more characters)", text)


class Requests:
    """Give it to a turn as `on_model_call`."""

    def __init__(self, file: BinaryIO | None = None) -> None:
        self.latest: deque[SentRequest] = deque(maxlen=MAX_KEPT)
        self._file = file
        self._usage = Usage()
        self._unpriced: list[SentRequest] = []
        self._dollars: float | None = None
        self._has_unknown_cost = False

    def __call__(self, context: Context, call: ModelCall) -> None:
        number = self.latest[-1].number + 1 if self.latest else 1
        who = context.session.id, context.role.name if context.parent else ""
        sent = SentRequest(number, time.time(), *who, call, context.settings.redactor)
        self.latest.append(sent)
        self._unpriced.append(sent)
        if self._file:
            try:
                self._file.write(sent.to_json() + b"\n")
            except OSError as error:
                self._file = None
                context.root.emit(Notice(f"No more requests are logged: {error.strerror}."))

    @property
    def usage(self) -> Usage:
        return sum((sent.call.usage or Usage() for sent in self._unpriced), self._usage)

    def cost(self, prices: Prices) -> str:
        """Of all requests so far, or "" before the first. Call it between turns."""
        self._usage, unpriced, self._unpriced = self.usage, self._unpriced, []
        for sent in unpriced:
            call, when = sent.call, datetime.fromtimestamp(sent.time, UTC)
            model, host = call.endpoint.model, call.endpoint.host
            dollars = prices.cost(model, call.usage, host, when=when) if call.usage else None
            if dollars is not None:
                self._dollars = (self._dollars or 0) + dollars
            elif not call.was_refused:
                self._has_unknown_cost = True
        if self._dollars is None:
            return "cost unknown" if self._has_unknown_cost else ""
        known = f"${self._dollars:,.{2 if self._dollars >= 1 else 4}f}"
        return f"{known} + unknown cost" if self._has_unknown_cost else known


@contextmanager
def request_log(path: Path | None) -> Iterator[BinaryIO | None]:
    """A file to add to, which only its owner can read: it holds all that the model sees."""
    if path is None:
        yield None
        return
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    with open(descriptor, "ab", buffering=0) as file:
        yield file
