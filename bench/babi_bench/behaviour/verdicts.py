"""The verdicts that a probe can reach."""

from babi_bench.runs.records import Behaviour


class Verdict(Exception):  # noqa: N818
    """Ends a probe early."""

    def __init__(self, verdict: str, evidence: str) -> None:
        self.found = Behaviour(verdict=verdict, evidence=evidence)


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Verdict("silently wrong", otherwise)


def right(evidence: str) -> Behaviour:
    return Behaviour(verdict="right", evidence=evidence)


def measured(
    value: str, evidence: str, *, amount: float | None = None, concern: str = ""
) -> Behaviour:
    return Behaviour(verdict=value, evidence=evidence, amount=amount, concern=concern)
