"""What metered usage costs, from the user's own table or from genai-prices' bundled one."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from babi_bench.runs.records import Price
from babi_common.events import Usage

_PROVIDER = re.compile(r"(?<=.)@(?![\d-]+$)[\w.-]+$")
"""The end of `NAME@PROVIDER`. Some models have a date there instead."""


class Prices:
    def __init__(self, path: Path | None = None) -> None:
        self.own = _read_table(path) if path else {}

    def over(self, saved: dict[str, Price]) -> "Prices":
        """These prices, on top of those that a run was made with."""
        both = Prices()
        both.own = saved | self.own
        return both

    def cost(
        self,
        model: str,
        usage: Usage,
        provider_host: str,
        *,
        calls: int = 1,
        when: datetime | None = None,
    ) -> float | None:
        """US dollars, or None if the price is unknown. `usage` is the sum of `calls` requests."""
        usage = _consistent(usage)
        full_name, model = model, _PROVIDER.sub("", model)
        if price := self.own.get(full_name.casefold()) or self.own.get(model.casefold()):
            return price.of(usage)
        if not provider_host:
            return None
        import genai_prices

        # Long prompts cost more a token, and many short requests are not one long one.
        calls = max(calls, 1)
        request = genai_prices.Usage(
            input_tokens=usage.input_tokens / calls,
            output_tokens=usage.output_tokens / calls,
            cache_read_tokens=usage.cached_tokens / calls,
            cache_write_tokens=usage.cache_write_tokens / calls,
            output_reasoning_tokens=usage.reasoning_tokens / calls,
        )
        # By host, never by the model's name alone: a reseller's price is not the provider's.
        url = f"https://{provider_host}/"
        with suppress(LookupError):
            priced = genai_prices.calc_price(
                request,
                model,
                provider_api_url=url,
                genai_request_timestamp=when,
            )
            # The library matches only a host's beginning, which another's name can share.
            unmatched = re.sub(priced.provider.api_pattern, "", url, count=1)
            if "." not in unmatched and priced.model_price.input_mtok is not None:
                return float(priced.total_price) * calls
        return None


def _consistent(usage: Usage) -> Usage:
    """Providers' counts are not always: a part cannot exceed its whole."""
    read, written = max(usage.input_tokens, 0), max(usage.output_tokens, 0)
    cached = min(max(usage.cached_tokens, 0), read)
    stored = min(max(usage.cache_write_tokens, 0), read - cached)
    return Usage(read, written, cached, min(max(usage.reasoning_tokens, 0), written), stored)


def _read_table(path: Path) -> dict[str, Price]:
    from babi_common.yamlfiles import YamlFile

    file = YamlFile(path)
    if not isinstance(file.data, dict) or not file.data:
        raise file.error("expected lines such as `my-model: {input: 0.4, output: 1.6}`")
    table: dict[str, Price] = {}
    for model in file.data:
        if (name := str(model).strip().casefold()) in table:
            raise file.error("this model is given twice", str(model))
        table[name] = file.convert(Price, model)
    return table
