"""What is measured in a trial, and how each figure is written."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

from babi_bench.report.analysis.stats import Estimate
from babi_common.text import count

Unit = Literal["share", "score", "count", "ms", "usd"]
UNKNOWN = "unknown"


class Metric(NamedTuple):
    key: str
    label: str
    unit: Unit

    @property
    def title(self) -> str:
        return self.label[0].upper() + self.label[1:]

    @property
    def is_bounded(self) -> bool:
        """It lies between 0 and 1, so its mean can have an interval."""
        return self.unit in ("share", "score")

    @property
    def is_quality(self) -> bool:
        return self is PASS_RATE or self.unit == "score"

    @property
    def score_name(self) -> str:
        return self.key.removeprefix("score:")

    def loss(self, value: float) -> float:
        """The figure, turned so that less is better."""
        return -value if self.is_quality else value

    def show(self, value: float | None) -> str:
        if value is None:
            return UNKNOWN
        if self.unit == "share":
            # Never 100% with a failure, nor 0% with a pass.
            if 0 < value < 0.01 or 0.99 < value < 1:
                return f"{min(max(value, 0.001), 0.999):.1%}"
            return f"{value:.0%}"
        if self.unit == "score":
            if 0 < abs(value) < 0.01 or 0.99 < value < 1:
                return f"{math.copysign(min(max(abs(value), 0.001), 0.999), value):.3f}"
            return f"{value:.2f}"
        if self.unit == "usd":
            return f"{'-' if value < 0 else ''}${number(abs(value), most_decimals=8)}"
        if self.unit == "ms" and abs(value) >= 10_000:
            return f"{number(value / 1000)} s"
        return number(value) + {"ms": " ms", "count": ""}[self.unit]

    def show_gap(self, value: float) -> str:
        return f"{number(value * 100, 1)} points" if self.unit == "share" else self.show(value)

    def show_interval(self, estimate: Estimate, *, gap: bool = False) -> str:
        if estimate.low == estimate.high:
            return ""
        show = self.show_gap if gap else self.show
        if estimate.low is None or estimate.high is None:
            known = estimate.high if estimate.low is None else estimate.low
            return f"{show(known or 0)} or {'less' if estimate.low is None else 'more'}"
        low, high = show(estimate.low), show(estimate.high)
        if self.is_bounded and not gap:
            return f"{low.removesuffix('%')}–{high}"
        low_number, _, unit = low.partition(" ")
        return f"{low_number if high.endswith(f' {unit}') else low} to {high}"

    def with_interval(self, estimate: Estimate | None, *, gap: bool = False) -> str:
        if estimate is None:
            return UNKNOWN
        interval = self.show_interval(estimate, gap=gap)
        show = self.show_gap if gap else self.show
        return show(estimate.value) + (f" ({interval})" if interval else "")


def number(value: float, most_decimals: int = 2) -> str:
    """Three significant figures, or all the whole ones."""
    exponent = int(f"{value:.2e}".partition("e")[2])
    text = f"{value:,.{min(max(2 - exponent, 0), most_decimals)}f}"
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return "0" if text == "-0" else text


def whole(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def tasks_of(part: int, total: int) -> str:
    """What a figure rests on: `20 tasks`, or `12 of 20 tasks`."""
    return f"{part:,} of {count(total, 'task')}" if part < total else count(part, "task")


def listed(items: list[str], word: str = "and") -> str:
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else "".join(items)


PASS_RATE = Metric("pass_rate", "pass rate", "share")
STRICT_PASS_RATE = Metric("strict_pass_rate", "pass rate with errors as failures", "share")
ERROR_RATE = Metric("error_rate", "error rate", "share")
MODEL_CALLS = Metric("model_calls", "model calls", "count")
TOOL_CALLS = Metric("tool_calls", "tool calls", "count")
TOKENS = Metric("tokens", "tokens", "count")
COST = Metric("cost", "cost", "usd")
FIRST_TOKEN = Metric("first_token_ms", "first token", "ms")
LATENCY = Metric("latency_ms", "latency", "ms")
MODEL_TIME = Metric("model_ms", "model time", "ms")
TOOL_TIME = Metric("tool_ms", "tool time", "ms")
OVERHEAD = Metric("overhead_ms", "overhead", "ms")
CPU = Metric("cpu_ms", "CPU time", "ms")
OVERHEAD_A_CALL = Metric("overhead_ms_a_call", "overhead for one model call", "ms")

TIMES = (FIRST_TOKEN, LATENCY, MODEL_TIME, TOOL_TIME, OVERHEAD, CPU)
PER_TRIAL = (MODEL_CALLS, TOOL_CALLS, TOKENS, COST, *TIMES)
COMPARED = (PASS_RATE, COST, TOKENS, LATENCY, OVERHEAD, CPU)
"""In the order that they weigh in a choice. Memory and start-up have one sample a worker."""
ALL = (PASS_RATE, STRICT_PASS_RATE, ERROR_RATE, *PER_TRIAL, OVERHEAD_A_CALL)
_BY_KEY = {metric.key: metric for metric in ALL}


@cache
def score(name: str) -> Metric:
    return Metric(f"score:{name}", name if name.endswith("score") else f"{name} score", "score")


def by_key(key: str) -> Metric:
    return _BY_KEY.get(key) or score(key.removeprefix("score:"))


def compared(scores: Iterable[Metric]) -> list[Metric]:
    """Scores weigh after the pass rate."""
    return [PASS_RATE, *scores, *COMPARED[1:]]
