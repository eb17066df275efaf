"""Prometheus metrics."""

import os
from collections.abc import Iterable
from functools import partial

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

from babi_common.events import Done, Error, Event, Retry, Step, ToolResult, TurnStart

SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
MAX_TOOL_LABELS = 200


class _WorkerProcesses:
    """The usual metrics of a process, for this worker and each beside it, labelled by `pid`."""

    def collect(self) -> Iterable[Metric]:
        import psutil

        families: dict[str, Metric] = {}
        for worker in psutil.Process(os.getppid()).children():
            for own in ProcessCollector(pid=partial(int, worker.pid), registry=None).collect():
                family = families.setdefault(
                    own.name, Metric(own.name, own.documentation, own.type)
                )
                for sample in own.samples:
                    family.add_sample(sample.name, {"pid": str(worker.pid)}, sample.value)
        return families.values()


class Metrics:
    def __init__(self, shared: bool) -> None:
        self._registry = registry = CollectorRegistry()
        if shared:
            self._registry = CollectorRegistry()
            self._registry.register(_WorkerProcesses())
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, ("backend", *labels), "babi", registry=registry)

        def histogram(name: str, about: str, *labels: str) -> Histogram:
            every_label = ("backend", *labels)
            return Histogram(name, about, every_label, "babi", registry=registry, buckets=SECONDS)

        self._running = Gauge(
            "babi_turns_running",
            "Turns now",
            ["backend"],
            registry=registry,
            multiprocess_mode="livesum",
        )
        self._turns = counter("turns", "Ended turns, by done or the error's code", "outcome")
        self._tokens = counter("tokens", "Tokens that providers reported", "model", "kind")
        self._retries = counter("retries", "Replies that were voided and asked for again")
        self._model_calls = histogram("model_call_seconds", "Complete model calls", "model")
        self._tool_calls = histogram("tool_call_seconds", "Tool calls", "tool", "state")
        self._tool_labels: set[str] = set()

    def metrics(self) -> tuple[bytes, str]:
        """The body of `/metrics`, and its content type."""
        return generate_latest(self._registry), CONTENT_TYPE_LATEST

    def count(self, turn: TurnStart, event: Event) -> None:
        backend = turn.backend
        match event:
            case TurnStart():
                self._running.labels(backend).inc()
            case Step(model=model, usage=usage):
                self._model_calls.labels(backend, model).observe(event.seconds)
                for kind in ("input", "output", "cached", "cache_write", "reasoning"):
                    self._tokens.labels(backend, model, kind).inc(getattr(usage, f"{kind}_tokens"))
            case ToolResult():
                tool = self._tool_label(event.name)
                self._tool_calls.labels(backend, tool, event.state).observe(event.seconds)
            case Retry():
                self._retries.labels(backend).inc()
            case Done() | Error():
                self._running.labels(backend).dec()
                self._turns.labels(
                    backend, event.code if isinstance(event, Error) else "done"
                ).inc()

    def _tool_label(self, name: str) -> str:
        """A model can make up names without limit, and a label is never removed."""
        if len(self._tool_labels) < MAX_TOOL_LABELS:
            self._tool_labels.add(name)
        return name if name in self._tool_labels else "other"
