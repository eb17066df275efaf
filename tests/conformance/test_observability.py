import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from prometheus_client.parser import text_string_to_metric_families

from babi_gateway.observability import observe
from tests.support.provider import Failure, call

SECRET = "the user's secret"


@pytest.fixture
def observed_turn(agent, provider, workspace):
    (workspace / "a.txt").write_text(SECRET)
    provider.play(Failure(503), [call("read_file", file_path="a.txt"), call("nothing")], SECRET)

    async def run():
        observing = observe(agent.runner.bus)
        metrics = observing.__enter__()
        await agent.turn(SECRET, session_id="s")
        # In a thread, since closing sends spans to a server on this loop.
        await asyncio.to_thread(observing.__exit__, None, None, None)
        return metrics

    return run


async def test_each_step_is_logged_and_counted_without_content(observed_turn, backend, capfd):
    metrics = await observed_turn()
    log = capfd.readouterr().err
    lines = [json.loads(line) for line in log.splitlines()]
    kinds = ["retry", "step", "tool_result", "tool_result", "step", "done"]
    assert [(line["event"], line["backend"]) for line in lines] == [(k, backend) for k in kinds]
    assert SECRET not in log

    families = text_string_to_metric_families(metrics.metrics()[0].decode())
    values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert values["babi_turns_total", backend, "done"] == 1
    assert values["babi_turns_running", backend] == 0
    assert values["babi_retries_total", backend] == 1
    assert values["babi_tokens_total", backend, "input", "test-model"] == 20


@pytest.mark.parametrize("with_content", [False, True])
async def test_spans_reach_the_endpoint(observed_turn, monkeypatch, with_content):
    service = pytest.importorskip(
        "opentelemetry.proto.collector.trace.v1.trace_service_pb2", reason="needs the otel extra"
    )
    spans = []

    async def collect(request):
        sent = service.ExportTraceServiceRequest.FromString(await request.read())
        spans.extend(sent.resource_spans[0].scope_spans[0].spans)
        return web.Response()

    async with RawTestServer(collect) as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", str(collector.make_url("/")))
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", str(with_content))
        await observed_turn()

    *children, root = spans
    assert root.name == "invoke_agent babi"
    assert sorted(span.name for span in children) == [
        *["chat test-model"] * 2,
        "execute_tool nothing",
        "execute_tool read_file",
    ]
    assert {span.parent_span_id for span in children} == {root.span_id}
    usage = {a.key: a.value.int_value for a in root.attributes}
    assert usage["gen_ai.usage.input_tokens"] == 20
    assert ("secret" in str(spans)) == with_content
