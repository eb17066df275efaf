"""The probes' cells that got worse or better from one run to another."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from babi_bench.report.analysis.behaviours import NOT_RUN, UNKNOWN, behaviours, severity
from babi_bench.report.analysis.regressions import Finding
from babi_bench.report.analysis.run import BUSY, Run, machine_load
from babi_bench.runs.records import Behaviour

SLOWER_RATIO, SLOWER_MS = 2, 10
"""A time is one figure with no interval, so only a rise past both of these counts."""


@dataclass
class Changes:
    compared: int = 0
    """Probes that some contestant has a verdict on in both runs."""
    worse: list[Finding] = field(default_factory=list)
    better: list[Finding] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """Why there can be no verdict: cells that the old run knew, and the new one does not."""


def probe_changes(old: Run, new: Run, matches: list[tuple[str, str]]) -> Changes:
    """`matches` are the old and new names of each contestant."""
    now = {probe.name: probe.results for probe in behaviours(new)}
    timed = {probe.name for probe in old.manifest.probes if probe.timed}
    is_quiet = max(machine_load(run.manifest) for run in (old, new)) < BUSY
    found, compared, lost = Changes(), set[str](), list[str]()
    for probe in behaviours(old):
        for old_name, name in matches:
            after = now.get(probe.name, {}).get(name, NOT_RUN)
            for subject, was, is_now in _pairs(probe.name, probe.results[old_name], after):
                if was.verdict == UNKNOWN:
                    continue
                if is_now.verdict == UNKNOWN:
                    lost.append(f"{subject} for {name}. {is_now.evidence}")
                    continue
                compared.add(probe.name)
                step = severity(is_now) - severity(was)
                if not step and (is_quiet or probe.name not in timed):
                    step = _rise(was.amount, is_now.amount, is_time=probe.name in timed)
                text = f"went from {_shown(was)} to {_shown(is_now)}"
                if step > 0:
                    found.worse.append(Finding(name, subject, f"{text}: {is_now.evidence}"))
                elif step < 0:
                    found.better.append(Finding(name, f"probe {subject}", text))
        lost += [f"{probe.name} for {n}." for n in probe.results if n not in dict(matches)]
    found.compared = len(compared)
    if lost:
        found.lost = [f"The new run lacks {len(lost):,} of the probes' results, such as {lost[0]}"]
    elif old.manifest.probes and not (compared or old.manifest.task_count):
        found.lost = ["The old run has no result of any probe."]
    return found


def _pairs(name: str, was: Behaviour, now: Behaviour) -> Iterator[tuple[str, Behaviour, Behaviour]]:
    yield name, was, now
    if was.with_option and now.verdict != UNKNOWN:
        yield f"{name} with {was.option}", was.with_option, now.with_option or now


def _rise(was: float | None, now: float | None, *, is_time: bool) -> int:
    if was is None or now is None:
        return 0
    low, high = sorted([was, now])
    if low == high or (is_time and high < max(low * SLOWER_RATIO, low + SLOWER_MS)):
        return 0
    return 1 if now > was else -1


def _shown(found: Behaviour) -> str:
    return found.verdict + (f" (it {found.concern})" if found.concern else "")
