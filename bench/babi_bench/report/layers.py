"""The ten layers of an agent, and what serves each in each backend."""

from collections.abc import Sequence
from typing import Any


def describe_layers(backends: Sequence[str]) -> dict[str, Any]:
    return {}
