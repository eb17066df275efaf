"""Spans of time on the monotonic clock, which all processes of a host share."""

from collections.abc import Iterable

Span = tuple[float, float]


def covered(spans: Iterable[Span], within: Span) -> float:
    """The seconds of `within` that lie in at least one of the spans."""
    total, reached = 0.0, within[0]
    for start, end in sorted(spans):
        start, end = max(start, reached), min(end, within[1])
        if end > start:
            total, reached = total + end - start, end
    return total
