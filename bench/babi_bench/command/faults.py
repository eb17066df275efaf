"""Chooses the recorded tasks that `--faults` plays again, and makes a task of each fault."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from babi_bench.execution.plan import Pairing
from babi_bench.execution.recording import Recording
from babi_bench.model.faults import CONTROL, INJECTIONS
from babi_bench.runs import wire
from babi_bench.runs.folder import RunFolder
from babi_bench.runs.records import Contestant, Manifest
from babi_bench.suites.task import Task
from babi_common.errors import InputError
from babi_common.text import count

TASKS = 3
MAX_CONSIDERED = 200
HANG_SECONDS = 30.0
FAULTS = [CONTROL, *(each.info for each in INJECTIONS.values())]


def choose_tasks(
    tasks: list[Task], folder: RunFolder, contestants: Sequence[Contestant], most: int
) -> list[Task]:
    """Answered tasks that differ in the tools used, or else in their tags. More tools first."""
    recording, names = Recording(folder, contestants), [each.name for each in contestants]
    known = (t for t in tasks if t.name in recording.tasks and not (t.quirk or t.probe))
    ranked, seen = [], Counter[object]()
    for task in islice(known, max(most, MAX_CONSIDERED)):
        found = recording.fill(Pairing(task, 0, names)).recordings.values()
        replies = [[wire.read_reply(call) for call in each.calls] for each in found]
        if answered := sum(each.was_answered for each in found):
            tools = frozenset(made.name for own in replies for r in own for made in r.calls)
            rank = -answered, seen[tools, task.tags], seen[tools], -len(tools)
            ranked.append((rank, replace(task, checks=())))
            seen.update([tools, (tools, task.tags)])
    if not ranked:
        raise InputError(
            f"{folder.path} has no recording of these tasks that ends in an answer, so there is "
            "nothing to put a fault into."
        )
    return [task for _, task in sorted(ranked, key=lambda pair: pair[0])[:most]]


def fault_tasks(chosen: list[Task]) -> list[Task]:
    return [Task(name=fault.name, prompts=(), replays=tuple(chosen)) for fault in FAULTS]


def fault_notice(manifest: Manifest) -> str:
    runs = len(manifest.faulted) * (2 + len(INJECTIONS) * manifest.repeats)
    return (
        f"The tools really run, and a fault can make one run twice or with cut arguments. Each "
        f"contestant takes {count(len(manifest.faulted), 'recorded task')} "
        f"({', '.join(manifest.faulted)}) up to {count(runs, 'time')} in all. "
        f"A hang shows after {manifest.timeout:g} s."
    )
