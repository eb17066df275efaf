"""Finds the recorded model calls for each trial of a replay."""

from collections.abc import Sequence

from babi_bench.execution.plan import Pairing, Recorded
from babi_bench.runs.folder import RunFolder
from babi_bench.runs.records import Contestant, Trial
from babi_common.errors import InputError


class Recording:
    def __init__(self, folder: RunFolder, contestants: Sequence[Contestant]) -> None:
        self._folder = folder
        self._trials: dict[tuple[str, str], dict[int, Trial]] = {}
        for trial in folder.trials():
            repeats = self._trials.setdefault((trial.task, trial.contestant), {})
            repeats[trial.repeat] = trial
        self.tasks = {task for task, _ in self._trials}
        self._substitutes = {each.name: self._most_alike(each) for each in contestants}

    def fill(self, pairing: Pairing) -> Pairing:
        for task in pairing.task.replays or ():
            pairing.replays.append(self.fill(Pairing(task, 0, pairing.contestants)))
        for name in pairing.contestants:
            if trial := self._trial(pairing, name):
                detail = self._folder.detail(trial)
                pairing.recordings[name] = Recorded(
                    trial,
                    detail.calls,
                    detail.grading_calls,
                    detail.prompts,
                    was_answered=bool(
                        detail.answer and detail.calls and not detail.calls[-1].fault
                    ),
                )
        return pairing

    def _most_alike(self, contestant: Contestant) -> list[str]:
        """Its own recording first. One that was not there replays another's, on the same model."""
        others = [c for c in self._folder.manifest.contestants if c.model == contestant.model]
        if not others:
            raise InputError(f"{self._folder.path} has no recording of {contestant.model}.")
        others.sort(key=lambda c: (c.name != contestant.name, c.code != contestant.code))
        return [other.name for other in others]

    def _trial(self, pairing: Pairing, name: str) -> Trial | None:
        for substitute in self._substitutes[name]:
            if repeats := self._trials.get((pairing.task.name, substitute)):
                own = repeats.get(pairing.repeat)
                return own or repeats[sorted(repeats)[pairing.repeat % len(repeats)]]
        return None
