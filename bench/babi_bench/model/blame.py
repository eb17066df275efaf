"""Reads a response as it passes: whether it is a usable reply, and if not, who caused that."""

import re
import time
from collections.abc import Collection
from typing import Any, Self

from babi_bench.runs.records import Fault
from babi_bench.runs.wire import reader_for
from babi_common.events import Usage
from babi_common.provider import failures
from babi_common.provider.codec import Body, Reply
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.failures import ProviderError

_CONTESTANTS_CODES = ("context_overflow", "length", "empty_reply")
# A server could not read the model's output. Groq says so with HTTP 400, Ollama and llama.cpp
# with 500, and Gemini in a finish reason.
_BAD_OUTPUT = re.compile(
    r"tool_use_failed|failed_generation|output_parse_failed|malformed_function_call"
    r"|error parsing tool call|failed to parse (tool call|input at pos)",
    re.IGNORECASE,
)
# Refusals with HTTP 400 that no change to the request would avoid.
_ACCOUNT_OR_SERVICE = re.compile(
    r"api[_ ]key|\b(account|organization)\b|(location|region|country).{0,40}not supported"
    r"|decommissioned|model.{0,60}(deprecated|unavailable|not loaded)|overloaded|try again later"
    r"|no models? (is |are )?loaded|billing hard limit",
    re.IGNORECASE,
)


class ResponseReader:
    def __init__(self, endpoint: Endpoint, request: Body, parameters: Collection[str] = ()) -> None:
        """`parameters` are the request's fields that came from the run's settings."""
        self.fault: Fault | None = None
        self.reply: Reply | None = None
        self.throttled = False
        self.signs = ""
        """What the provider said with its error."""
        self.heard = time.monotonic()
        """When the reply last grew. A keep-alive does not count."""
        self.longest_silence = 0.0
        self._endpoint, self._parameters = endpoint, parameters
        self._reader = reader_for(endpoint.protocol, request)(self._error_in_stream)
        self._has_error = False

    @property
    def is_complete(self) -> bool:
        return self._reader.is_complete

    @property
    def finished(self) -> bool:
        """Whether the model ended its reply, usable or not."""
        return bool(self._reader.finish_reason or self._reader.ended) and not self._has_error

    @property
    def usage(self) -> Usage | None:
        return self._reader.usage

    def read_all(self, status: int, body: bytes) -> Self:
        """For a response that has already ended."""
        if status >= 300:
            error = failures.from_response(status, {}, body, self._endpoint)
            self._blame(error, body.decode(errors="replace"), status in (400, 422))
        else:
            self.feed(body)
            self.finish()
        return self

    def feed(self, piece: bytes) -> None:
        if self.fault:
            return
        pieces_read = self._reader.pieces_read
        try:
            self._reader.feed(piece)
        except ProviderError as error:
            self._has_error = True
            self._blame(error)
        if self._reader.pieces_read > pieces_read:
            before, self.heard = self.heard, time.monotonic()
            self.longest_silence = max(self.longest_silence, self.heard - before)

    def finish(self, problem: str = "") -> None:
        """No more will come. `problem` says that the stream was cut, or stalled."""
        self.feed(b"")
        try:
            if not self.fault:
                self.reply = self._reader.result(problem)
        except ProviderError as error:
            self._blame(error)
        self.longest_silence = max(self.longest_silence, time.monotonic() - self.heard)

    def _error_in_stream(self, chunk: Any) -> ProviderError:
        error = failures.classify(None, chunk, self._endpoint)
        self._blame(error, str(chunk), is_bad_request=True)
        return error

    def _blame(self, error: ProviderError, said: str = "", is_bad_request: bool = False) -> None:
        if self.fault:
            return
        self.throttled, self.signs = error.code == "rate_limit", error.signs
        if _BAD_OUTPUT.search(said or error.message):
            self.fault = Fault("contestant", f"The model's output was malformed. {error.message}")
            return
        is_malformed = (
            is_bad_request
            and error.code == "provider"
            and not isinstance(error, failures.TransientError)
            and not _ACCOUNT_OR_SERVICE.search(said)
            and not any(name in said for name in self._parameters)
        )
        caused = is_malformed or error.code in _CONTESTANTS_CODES
        self.fault = Fault("contestant" if caused else "provider", error.message)
