"""Finds the recorded model calls for each trial of a replay."""

from collections.abc import Sequence

from babi_bench.runs.folder import RunFolder
from babi_bench.runs.plan import Pairing
from babi_bench.runs.records import Contestant, WireCall
from babi_common.errors import InputError


class Recording:
    def __init__(self, folder: RunFolder, contestants: Sequence[Contestant]) -> None:
        self._folder = folder
        self._offsets: dict[tuple[str, str], dict[int, int]] = {}
        for trial in folder.trials():
            repeats = self._offsets.setdefault((trial.task, trial.contestant), {})
            repeats[trial.repeat] = trial.detail_offset
        self.tasks = {task for task, _ in self._offsets}
        self._stand_ins = {each.name: self._likest(each) for each in contestants}

    def fill(self, pairing: Pairing) -> Pairing:
        pairing.recordings = {name: self._calls(pairing, name) for name in pairing.contestants}
        return pairing

    def _likest(self, contestant: Contestant) -> list[str]:
        """Its own recording first. One that was not there replays another's, on the same model."""
        others = [c for c in self._folder.manifest.contestants if c.model == contestant.model]
        if not others:
            raise InputError(f"{self._folder.path} has no recording of {contestant.model}.")
        others.sort(key=lambda c: (c.name != contestant.name, c.backend != contestant.backend))
        return [other.name for other in others]

    def _calls(self, pairing: Pairing, name: str) -> list[WireCall]:
        for stand_in in self._stand_ins[name]:
            if repeats := self._offsets.get((pairing.task.name, stand_in)):
                offset = repeats[sorted(repeats)[pairing.repeat % len(repeats)]]
                return self._folder.detail_at(offset, pairing.task.name).calls
        return []
