"""Logs, metrics and spans. Each listens on the bus, so they are the same for every backend."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from babi_common.bus import Bus
from babi_common.events import Event, Outcome, Reasoning, Token, TurnStart

if TYPE_CHECKING:
    from babi_gateway.observability.metrics import Metrics

ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
SHARED_METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
"""Names the folder in which prometheus_client keeps each worker's counts."""


@contextmanager
def observe(bus: Bus, *, shared: bool = False) -> Iterator[Metrics]:
    """All three, for a server. With `shared`, the metrics are those of all its workers."""
    from babi_gateway.observability.metrics import Metrics
    from babi_gateway.observability.steplog import step_log

    metrics = Metrics(shared)
    turns: dict[str, TurnStart] = {}

    def record(session_id: str, event: Event) -> None:
        """With the start of the event's turn, which names the backend and the model."""
        if type(event) is Token or type(event) is Reasoning:
            return
        if isinstance(event, TurnStart):
            turns[session_id] = event
        turn = turns.pop(session_id, None) if isinstance(event, Outcome) else turns.get(session_id)
        if turn:
            metrics.count(turn, event)
            log(turn, event)

    with step_log() as log, bus.listen(record), tracing(bus):
        yield metrics


@contextmanager
def tracing(bus: Bus) -> Iterator[None]:
    """Export spans if the user has named an endpoint. Otherwise do nothing."""
    if not any(os.environ.get(variable) for variable in ENDPOINT_VARIABLES):
        yield
        return
    from babi_common.spans import Spans, otlp_provider

    try:
        provider = otlp_provider()
    except ImportError:
        # The variable may be meant for another program, so this is no reason to stop.
        print("No spans are sent: Babi's `otel` extra is not installed.", file=sys.stderr)
        yield
        return
    with closing(Spans(provider)) as spans, bus.listen(spans.record):
        yield
