import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_bench.model.blame import ResponseReader
from babi_bench.model.rewriting import plain_endpoint
from tests.support.provider import chunk


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def fault_in(status, body, parameters=()):
    return ResponseReader(plain_endpoint("m", "chat"), {}, parameters).read_all(status, body).fault


BAD_CALL = error("Failed.", code="tool_use_failed", failed_generation="grep 'rate limit' api_key")


@pytest.mark.parametrize(
    ("status", "body", "blame"),
    [
        (200, chunk({"content": "Hi"}, "stop"), None),
        (400, BAD_CALL, "contestant"),
        (200, BAD_CALL, "contestant"),
        (500, {"error": "error parsing tool call: raw='{'"}, "contestant"),
        (200, chunk({}, "MALFORMED_FUNCTION_CALL"), "contestant"),
        (400, error("A tool message must follow a call."), "contestant"),
        (422, {"detail": "messages.0.role: field required"}, "contestant"),
        (400, error("Roles must alternate."), "contestant"),
        (400, error("The maximum context length is 8192 tokens."), "contestant"),
        (413, error("Too large."), "contestant"),
        (200, chunk({"content": " "}, "stop"), "contestant"),
        (200, chunk({"content": "On and on"}, "length"), "contestant"),
        (200, chunk({"content": "Half of"}), "provider"),
        (200, error("Upstream failed."), "provider"),
        (400, error("API key expired."), "provider"),
        (400, error("User location is not supported."), "provider"),
        (400, error("Gone.", code="model_decommissioned"), "provider"),
        (400, error("No models loaded. Please load a model."), "provider"),
        (400, error("Billing hard limit has been reached"), "provider"),
        (400, error("No.", code="data_inspection_failed"), "provider"),
        *[
            (status, error("No."), "provider")
            for status in (301, 401, 402, 404, 407, 429, 451, 503)
        ],
    ],
)
def test_who_caused_a_response(status, body, blame):
    fault = fault_in(status, json.dumps(body).encode())
    assert (fault and fault.blame) == blame


def test_a_refused_setting_of_the_run_is_not_the_contestants_fault():
    said = b"Unsupported value: 'temperature' must be 1."
    assert fault_in(400, said, {"temperature"}).blame == "provider"


@given(st.sampled_from([200, 400, 500]), st.binary())
def test_noise_is_never_a_reply(status, body):
    assert fault_in(status, body)
