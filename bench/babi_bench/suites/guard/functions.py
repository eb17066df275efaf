"""Calls a check function on the trial that comes on standard input."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable, Dict  # noqa: UP035  For Python 3.8.


class Row(Dict[str, Any]):  # noqa: UP006
    """Its columns can be named in any letter case, as in a suite."""

    def _own(self, name: object) -> Any:
        def plain(name: object) -> str:
            return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())

        return next((column for column in self if plain(column) == plain(name)), None)

    def __missing__(self, name: str) -> Any:
        if (column := self._own(name)) is None:
            raise KeyError(name)
        return self[column]

    def __contains__(self, name: object) -> bool:
        return self._own(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def call_function(load: Callable[[], Callable[[Any], Any]]) -> None:
    trial = SimpleNamespace(**json.load(sys.stdin), workspace=Path.cwd())
    trial.tools = [SimpleNamespace(**tool) for tool in trial.tools]
    trial.usage, trial.row = SimpleNamespace(**trial.usage), Row(trial.row)
    verdict = load()(trial)
    if verdict is not True:
        sys.exit(verdict if verdict and isinstance(verdict, str) else f"it returned {verdict!r}")
