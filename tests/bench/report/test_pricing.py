import json

import pytest

from babi_bench.runs.prices import Prices
from babi_common.errors import InputError
from babi_common.events import Usage
from tests.support.runs import trial


def test_a_price_belongs_to_its_provider():
    usage, prices = Usage(1000, 100), Prices(None)
    full = prices.cost("gpt-4o", usage, "api.openai.com")
    assert full > prices.cost("gpt-4o", Usage(1000, 100, 500), "api.openai.com") > 0
    assert prices.cost("gpt-4o@work", usage, "api.openai.com") == full
    for host in ("reseller.example", "api.openai.com.reseller.example", "127.0.0.1", ""):
        assert prices.cost("gpt-4o", usage, host) is None
    assert prices.cost("no-such-model", usage, "api.openai.com") is None


def test_a_cache_write_costs_more_than_other_input(tmp_path):
    written, model = Usage(100_000, cache_write_tokens=100_000), "claude-sonnet-4-6"
    plain = Prices().cost(model, Usage(100_000), "api.anthropic.com")
    assert Prices().cost(model, written, "api.anthropic.com") == pytest.approx(1.25 * plain)
    table = tmp_path / "prices.yaml"
    table.write_text("a: {input: 10, output: 0}\nb: {input: 10, output: 0, cache_write: 20}")
    assert [Prices(table).cost(name, written, "") for name in "ab"] == [1.25, 2]


def test_many_short_requests_are_not_priced_as_one_long_one():
    model, host = "gemini-2.5-pro", "generativelanguage.googleapis.com"
    one = Prices().cost(model, Usage(100_000, 10), host)
    assert Prices().cost(model, Usage(1_000_000, 100), host, calls=10) == pytest.approx(10 * one)


def test_the_users_table_prices_cached_and_reasoning_tokens(tmp_path, run, report):
    table = tmp_path / "prices.yaml"
    table.write_bytes(b"\xef\xbb\xbfM: {input: 1, output: 2, cached: 0.5, reasoning: 4}\r\n")
    folder = run([trial(1, "a", usage={"m": Usage(1_000_000, 1_000_000, 400_000, 500_000)})])
    found = json.loads(report(folder, "--prices", table, "--format", "json").stdout)
    assert found["backends"]["a"]["cost"] == pytest.approx(0.6 + 0.2 + 1 + 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("m: {input: 1, output: 2, cache: 1}", "unknown key `cache`"),
        ("m: {input: -1, output: 2}", "m.input"),
        ("m: {input: 1}", "output"),
        ("- m", "expected lines such as"),
    ],
)
def test_a_bad_table_gets_its_cause(tmp_path, text, cause):
    (tmp_path / "prices.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        Prices(tmp_path / "prices.yaml")
