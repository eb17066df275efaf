"""In the worker: builds the agent that a probe describes, and carries out the probe's orders."""

import asyncio
import os
import pkgutil
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from babi_bench.behaviour import tools
from babi_bench.behaviour.backends import BackendAgent
from babi_bench.behaviour.journal import FIRST_TOKEN, Journal, eventually
from babi_bench.behaviour.orders import (
    Ask,
    Build,
    Close,
    Decide,
    Order,
    Result,
    Resume,
    RunWorkflow,
)
from babi_bench.contestants.interface import Json, done
from babi_bench.contestants.messages import TrialSetup, convert
from babi_bench.contestants.stock import certificates_on_demand, stock_class
from babi_common.errors import describe, first_cause
from babi_common.stock import NotOfferedError, StockAgent, StockAnswer, StockSetup
from babi_common.text import well_formed

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

SYSTEM_PROMPT = "You help the customers of a small shop."


class Subject:
    """A `Session` whose prompts are orders."""

    def __init__(self, trial: Json) -> None:
        self._settings = convert(trial, TrialSetup).settings
        self._folder = self._settings.workspace.parent
        self._journal = tools.journal = Journal(self._folder)
        self._sessions: dict[str, StockAgent] = {}
        self._first_token: float | None = None
        self._on_first_token: Callable[[], None] | None = None

    async def ask(self, prompt: str) -> Json:
        try:
            with certificates_on_demand():
                results = await self._execute(msgspec.json.decode(prompt, type=Order))
        except Exception as error:
            results = [_failure(error)]
        return done(msgspec.json.encode(results, enc_hook=repr).decode())

    def measured(self) -> Json:
        return {}

    async def _execute(self, order: Order) -> list[Result]:
        match order:
            case Build():
                return [self._build(order)]
            case Ask(prompts, cancel_on):
                turns = (self._session(name).ask(prompt) for name, prompt in prompts.items())
                return await asyncio.gather(*(self._turn(turn, cancel_on) for turn in turns))
            case Decide(approved):
                return [await self._turn(self._session("main").decide(approved))]
            case Resume():
                return [await self._turn(self._session("main").resume())]
            case RunWorkflow():
                from babi_bench.behaviour.workflows import run_workflow  # Jinja is slow to import.

                work = run_workflow(order, self._session, self._settings, self._journal)
                return [await self._turn(work)]
            case Close():
                await self._agent.close()
                return []

    def _build(self, order: Build) -> Result:
        settings = self._settings
        kind = stock_class(settings.backend) if order.is_stock else BackendAgent
        if order.needs and order.needs not in kind.offers:
            return Result("not offered", f"It has no {order.needs}.{_pointer(kind, order.needs)}")
        (store := self._folder / "store").mkdir(exist_ok=True)
        setup = StockSetup(
            settings.base_url or "",
            "unused",
            settings.model or "",
            SYSTEM_PROMPT,
            [pkgutil.resolve_name(reference) for reference in order.tools],
            self._show_text,
            store=store if order.stored else None,
            output_type=pkgutil.resolve_name(order.output_type)() if order.output_type else None,
            helper=order.helper,
            skills=order.skills,
            tracer_provider=_tracer_provider(self._journal) if order.traced else None,
            option=order.option if order.use_option else None,
            context_tokens=order.context_tokens,
        )
        self._agent = kind(setup) if order.is_stock else BackendAgent(setup, settings)
        self._agent.session_id = order.session_id
        self._sessions["main"] = self._agent
        if order.option is None:
            return Result("answer")
        name, note = kind.options.get(order.option, ""), _pointer(kind, order.option)
        return Result("answer", name, note=note)

    def _session(self, name: str) -> StockAgent:
        if name not in self._sessions:
            self._sessions[name] = self._agent.session(f"{self._agent.session_id}-{name}")
        return self._sessions[name]

    async def _turn(self, work: Awaitable[StockAnswer], cancel_on: str = "") -> Result:
        started, self._first_token = time.monotonic(), None
        turn = asyncio.ensure_future(work)

        def cancel() -> None:
            if turn.cancel():
                self._journal.note("cancel")

        self._on_first_token = cancel if cancel_on == FIRST_TOKEN else None
        try:
            if cancel_on not in ("", FIRST_TOKEN):
                await eventually(lambda: turn.done() or self._journal.of(cancel_on))
                cancel()
            await asyncio.wait([turn])
        finally:
            turn.cancel()
        if turn.cancelled():
            return Result("cancelled")
        if error := turn.exception():
            return _failure(error)
        answer = turn.result()
        output = getattr(answer.output, "model_dump", lambda: answer.output)()
        waited = self._first_token and (self._first_token - started) * 1000
        ending: Any = "pause" if answer.needs_approval else "answer"
        return Result(ending, well_formed(answer.text), output, answer.usage, waited)

    def _show_text(self, text: str) -> None:
        if self._first_token is None:
            self._first_token = time.monotonic()
            self._journal.note(FIRST_TOKEN, text=text)
            if self._on_first_token:  # Polling would come at another point each time.
                asyncio.get_running_loop().call_soon(self._on_first_token)


def _pointer(kind: type[StockAgent], lacking: Any) -> str:
    place = kind.elsewhere.get(lacking)
    return f" Its documentation points to {place}." if place else ""


def _failure(error: BaseException) -> Result:
    error = first_cause(error)
    if isinstance(error, NotOfferedError):
        return Result("not offered", error.message)
    return Result("error", well_formed(describe(error)))


def _tracer_provider(journal: Journal) -> "TracerProvider":
    """Its spans go to the journal."""
    from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

    class Exporter(SpanExporter):
        def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
            for span in spans:
                journal.note(
                    "span",
                    name=span.name,
                    trace=f"{span.context.trace_id:x}" if span.context else "",
                    attributes={key: str(value) for key, value in (span.attributes or {}).items()},
                    events=[str(dict(event.attributes or {})) for event in span.events],
                )
            return SpanExportResult.SUCCESS

    # Workers have the SDK turned off, so that nothing is exported. Each provider reads that once.
    disabled = os.environ.pop("OTEL_SDK_DISABLED", "true")
    provider = TracerProvider(shutdown_on_exit=False)
    os.environ["OTEL_SDK_DISABLED"] = disabled
    provider.add_span_processor(SimpleSpanProcessor(Exporter()))
    return provider
