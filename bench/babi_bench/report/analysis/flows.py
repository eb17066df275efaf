"""One step of one workflow on one contestant, over its repeats."""

from array import array
from collections import Counter

from msgspec import Struct

from babi_bench.report.analysis import stats
from babi_bench.runs.records import FlowStep


class StepFigures(Struct):
    """The latency is the median of the repeats, and the other figures are means."""

    task: str
    step: str
    contestant: str
    states: dict[str, int]
    latency_ms: stats.Estimate
    model_calls: float
    tokens: float


class StepTally:
    def __init__(self) -> None:
        self._states: Counter[str] = Counter()
        self._latencies = array("d")
        self._calls = self._tokens = 0

    def add(self, step: FlowStep) -> None:
        self._states[step.state] += 1
        self._latencies.append(step.latency_ms)
        self._calls += step.model_calls
        self._tokens += step.usage.input_tokens + step.usage.output_tokens

    def summarised(self, task: str, step: str, contestant: str) -> StepFigures:
        count, latency = self._states.total(), stats.typical(self._latencies)
        means = self._calls / count, self._tokens / count
        return StepFigures(task, step, contestant, dict(self._states), latency, *means)
