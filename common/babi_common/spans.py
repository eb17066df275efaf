"""OpenTelemetry spans by the GenAI conventions, whose Python constants are deprecated."""

import json
import os
import time
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from babi_common import events
from babi_common.events import Usage

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@dataclass
class _OpenTurn:
    start: events.TurnStart
    span: trace.Span
    tools: dict[str, trace.Span] = field(default_factory=dict)


def otlp_provider() -> TracerProvider:
    """Babi's own, so that no library finds a global one and adds its content. Needs the extra."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    service = os.environ.get("OTEL_SERVICE_NAME", "babi")
    provider = TracerProvider(resource=Resource.create({"service.name": service}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


class Spans:
    def __init__(self, provider: TracerProvider) -> None:
        self._provider = provider
        self._tracer = self._provider.get_tracer("babi")
        self._with_content = os.environ.get(CONTENT_VARIABLE, "").lower() == "true"
        self._turns: dict[str, _OpenTurn] = {}

    def close(self) -> None:
        self._provider.shutdown()

    def record(self, session_id: str, event: events.Event) -> None:
        if isinstance(event, events.TurnStart):
            self._begin_turn(event)
        elif turn := self._turns.get(session_id):
            match event:
                case events.Step():
                    self._model_call(turn, event)
                case events.Retry():
                    turn.span.add_event("retry", {"gen_ai.request.model": event.model})
                case events.ToolCall():
                    self._begin_tool(turn, event)
                case events.ToolResult():
                    span = turn.tools.pop(event.id)
                    self._add_content(span, "gen_ai.tool.call.result", event.output)
                    _end(span, None if event.state == "success" else event.state)
                case events.Done() | events.Error():
                    self._end_turn(self._turns.pop(session_id), event)

    def _begin_turn(self, start: events.TurnStart) -> None:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": "babi",
            "babi.backend": start.backend,
            **_model_attributes(start, start.model),
        }
        parent = self._turns.get(start.parent_id or "")
        context = trace.set_span_in_context(parent.span) if parent else None
        span = self._tracer.start_span("invoke_agent babi", context, attributes=attributes)
        self._add_content(span, "gen_ai.input.messages", [_message("user", start.prompt)])
        self._turns[start.session_id] = _OpenTurn(start, span)

    def _end_turn(self, turn: _OpenTurn, outcome: events.Outcome) -> None:
        turn.span.set_attributes(_usage_attributes(outcome.usage))
        if isinstance(outcome, events.Done):
            answer = _message("assistant", outcome.text) | {"finish_reason": "stop"}
            self._add_content(turn.span, "gen_ai.output.messages", [answer])
        _end(turn.span, outcome.code if isinstance(outcome, events.Error) else None)

    def _model_call(self, turn: _OpenTurn, step: events.Step) -> None:
        self._tracer.start_span(
            f"chat {step.model}",
            trace.set_span_in_context(turn.span),
            trace.SpanKind.CLIENT,
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.response.model": step.model,
                "gen_ai.response.finish_reasons": [step.finish_reason],
                **_model_attributes(turn.start, step.model),
                **_usage_attributes(step.usage),
            },
            start_time=time.time_ns() - int(step.seconds * 1e9),
        ).end()

    def _begin_tool(self, turn: _OpenTurn, call: events.ToolCall) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
        }
        context = trace.set_span_in_context(turn.span)
        span = self._tracer.start_span(f"execute_tool {call.name}", context, attributes=attributes)
        self._add_content(span, "gen_ai.tool.call.arguments", call.arguments)
        turn.tools[call.id] = span

    def _add_content(self, span: trace.Span, name: str, value: Any) -> None:
        if self._with_content:
            span.set_attribute(name, json.dumps(value, ensure_ascii=False))


def _end(span: trace.Span, error_type: str | None) -> None:
    if error_type:
        span.set_attribute("error.type", error_type)
        span.set_status(trace.StatusCode.ERROR)
    span.end()


def _message(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def _model_attributes(start: events.TurnStart, model: str) -> dict[str, str]:
    return {
        "gen_ai.provider.name": "openai" if start.provider == "compatible" else start.provider,
        "gen_ai.request.model": model,
        "gen_ai.conversation.id": start.session_id,
    }


def _usage_attributes(usage: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
