"""AgentScope traces through the global provider, which a process can set only once."""

from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider


class _Latest(TracerProvider):
    provider: TracerProvider

    def get_tracer(self, *arguments: Any, **options: Any) -> trace.Tracer:
        return self.provider.get_tracer(*arguments, **options)


def trace_with(provider: TracerProvider) -> None:
    if not isinstance(trace.get_tracer_provider(), _Latest):
        trace.set_tracer_provider(_Latest(shutdown_on_exit=False))
    _Latest.provider = provider
