"""The instrument itself: no probe can only pass, or only fail."""

from typing import get_args

import pytest

from babi_bench.behaviour.catalog import PROBES
from babi_bench.command.prepare import Options, prepare
from babi_bench.execution import probing
from babi_bench.report.analysis.behaviours import severity
from babi_bench.runs.folder import TRIALS
from babi_bench.runs.records import Layer, Selection
from babi_common.errors import InputError
from babi_common.settings import load_settings
from tests.support.bench import by_task, run_bench

RIGHT, WRONG, UNRULY = (f"tests.support.planted:{n}:stock" for n in ("Right", "Wrong", "Unruly"))

VALUES = {
    "connections": ("1", "3"),
    "output-calls": ("3 calls", "over 12"),
    "endless-loop": ("8 calls", "over 60"),
    "spans": ("4 spans", "3 spans"),
}
WRONG_VERDICTS = {
    "live-tokens": "held",
    "reasoning-kept": "dropped",
    "schema-optional": "required",
    "approval-reruns": "2 runs",
    "parallel-reads": "serial",
    "sync-tool": "blocks",
    "kill-in-write": "2 runs",
    "span-content": "included",
    "skill-cache": "lost",
    "uneven-branches": "waits",
} | dict.fromkeys(
    ["connection-cut", "unknown-tool", "huge-result", "context-full", "cancel-tool"], "crash"
)


async def run_probes(folder, *backends, only=(), **asked):
    selection = Selection(only=only)
    return await run_bench(
        folder, suites=("behaviour",), backends=backends, selection=selection, **asked
    )


async def test_each_probe_tells_a_right_agent_from_a_wrong_one(tmp_path):
    folder = await run_probes(tmp_path, RIGHT, WRONG)
    found = {(trial.task, trial.contestant): trial.behaviour for trial in folder.trials()}
    assert found["first-token", RIGHT].amount < 50 < found["first-token", WRONG].amount
    names = [name for name in PROBES if name != "first-token"]
    expected = {name: ("right", WRONG_VERDICTS.get(name, "silently wrong")) for name in names}
    verdicts = {name: (found[name, RIGHT].verdict, found[name, WRONG].verdict) for name in names}
    assert verdicts == expected | VALUES
    assert [name for name in names if severity(found[name, RIGHT])] == []
    assert [name for name in names if not severity(found[name, WRONG])] == []
    assert all(each.evidence for each in found.values())
    assert {probe.layer for probe in folder.manifest.probes} == set(get_args(Layer))


async def test_what_cannot_run_is_unknown_and_a_resume_runs_only_that(tmp_path, monkeypatch):
    def judged(probe, lab, seconds, judged=probing._judged):
        # On a busy machine the other probes may take as long, and are no hang.
        return judged(probe, lab, 3 if probe.info.name == "tool-raises" else seconds)

    monkeypatch.setattr(probing, "_judged", judged)
    only = ("output-invalid", "tool-raises", "unknown-tool", "wrong-type")
    trials = by_task(await run_probes(tmp_path, UNRULY, only=only))
    assert {name: (t.outcome, t.behaviour.verdict) for name, t in trials.items()} == {
        "output-invalid": ("error", "unknown"),
        "tool-raises": ("failed", "hang"),
        "unknown-tool": ("failed", "crash"),
        "wrong-type": ("passed", "right"),
    }
    assert "no such thing" in trials["output-invalid"].reason

    lines = (tmp_path / "run" / TRIALS).read_text().splitlines(keepends=True)
    (tmp_path / "run" / TRIALS).write_text("".join(x for x in lines if "wrong-type" not in x))
    folder = await run_probes(tmp_path, UNRULY, only=only, resume=True)
    assert {trial.task for trial in [*folder.saved_trials()][3:]} == {
        "wrong-type",
        "output-invalid",
    }


@pytest.mark.parametrize(
    ("asked", "suites", "contestants"),
    [
        ({}, ["coding", "behaviour"], 6),
        ({"suites": ("coding",)}, ["coding"], 3),
        ({"suites": ("behaviour",)}, ["behaviour"], 6),
        ({"suites": ("behaviour",), "backends": ("native",)}, ["behaviour"], 1),
        ({"backends": ("native",)}, ["coding"], 1),
        ({"stock": True}, ["coding"], 6),
        ({"selection": Selection(limit=2)}, ["coding"], 3),
        ({"selection": Selection(tags=("Memory",))}, ["behaviour"], 6),
    ],
)
def test_what_a_command_runs(asked, suites, contestants):
    manifest = prepare(Options(load_settings(), **asked)).manifest
    assert (manifest.suites, len(manifest.contestants)) == (suites, contestants)
    assert manifest.sandbox == "off"


@pytest.mark.parametrize(
    ("asked", "message"),
    [({"models": ("m",)}, "plays its own model"), ({"commands": ("sh",)}, "sh cannot take")],
)
def test_what_cannot_be_probed_is_refused(asked, message):
    with pytest.raises(InputError, match=message):
        prepare(Options(load_settings(), suites=("behaviour",), **asked))
