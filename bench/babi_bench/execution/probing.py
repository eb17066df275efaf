"""One probe on one contestant, from its fresh folder to its record."""

import asyncio
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from babi_bench.behaviour.catalog import PROBES
from babi_bench.behaviour.journal import Journal
from babi_bench.behaviour.lab import Lab
from babi_bench.behaviour.orders import Build
from babi_bench.behaviour.probe import Probe
from babi_bench.behaviour.provider import Provider
from babi_bench.behaviour.timeline import timeline
from babi_bench.behaviour.verdicts import Verdict
from babi_bench.contestants.kinds import abilities
from babi_bench.contestants.messages import TrialSetup
from babi_bench.execution.plan import Pairing
from babi_bench.execution.trial import Finished, TrialRunner, worker_settings
from babi_bench.model.server import Meter
from babi_bench.runs.records import Behaviour, Moment, Trial, TrialDetail, WireCall
from babi_bench.runs.redaction import blanked
from babi_bench.scratch import remove_folder
from babi_common.errors import BabiError, describe
from babi_common.text import shortened, well_formed

HANG_SECONDS = 30.0
MAX_EVIDENCE = 400
SUBJECT = "babi_bench.behaviour.subject:Subject"


@dataclass
class Attempt:
    found: Behaviour
    option: str
    """The name of the agent's option for this probe, if it has one."""
    timeline: list[Moment]
    calls: list[WireCall]


async def run_probe(runner: TrialRunner, pairing: Pairing, folder: Path) -> Finished:
    """With the defaults. If that is not right and the agent has an option for it, with that too."""
    task = pairing.task
    probe = PROBES[task.name]
    try:
        with runner.contention.slot():
            first = await _attempt(runner, probe, folder / "default", use_option=False)
            found, moments, calls = first.found, first.timeline, first.calls
            if first.option and (found.is_wrong or found.concern):
                second = await _attempt(runner, probe, folder / "option", use_option=True)
                found.option, found.with_option = first.option, second.found
                moments += [Moment(f"again, with {first.option}"), *second.timeline]
                calls += second.calls
    finally:
        remove_folder(folder)
    is_unknown = "unknown" in (found.verdict, found.with_option and found.with_option.verdict)
    redactor = runner.secrets.redactor(folder)
    found = blanked(redactor, found)
    trial = Trial(
        task=task.name,
        contestant=runner.contestant.name,
        repeat=pairing.repeat,
        outcome="error" if is_unknown else "failed" if found.is_wrong else "passed",
        reason=found.evidence if is_unknown or found.is_wrong else "",
        tags=task.tags,
        model_calls=len(calls),
        usage={},
        behaviour=found,
        host=runner.host,
    )
    detail = TrialDetail(prompts=[], answer="", calls=calls, timeline=moments)
    return trial, blanked(redactor, detail)


async def _attempt(runner: TrialRunner, probe: Probe, folder: Path, *, use_option: bool) -> Attempt:
    (folder / "workspace").mkdir(parents=True)
    provider, settings = Provider(), runner.settings.replace(protocol="chat")
    meter = Meter(provider, str(folder / "workspace"), (settings.model or "",))
    build = Build(
        is_stock=not abilities(runner.contestant).has_babi_recovery,
        needs=probe.needs,
        option=probe.option,
        use_option=use_option,
        session_id=probe.info.name,
        tools=[],
        context_tokens=provider.context_tokens,
    )
    async with runner.server.route(meter) as url:
        trial = TrialSetup(worker_settings(settings, folder, url), session=SUBJECT)
        lab = Lab(provider, Journal(folder), partial(runner.pool.session, trial), build)
        try:
            found = await _judged(probe, lab, min(HANG_SECONDS, runner.plan.timeout))
        finally:
            await lab.kill()  # Only an agent that did not close is still there.
    found.evidence = shortened(" ".join(well_formed(found.evidence).split()), MAX_EVIDENCE)
    if lab.built and found.is_wrong:
        found.evidence += lab.built.note
    calls = [call.record(settings) for call in meter.calls]
    return Attempt(found, lab.built.text if lab.built else "", timeline(lab), calls)


async def _judged(probe: Probe, lab: Lab, seconds: float) -> Behaviour:
    try:
        async with asyncio.timeout(seconds):
            try:
                found = await probe.judge(lab)
            except Verdict as verdict:
                found = verdict.found
            await lab.close()
    except Verdict as verdict:
        return verdict.found
    except TimeoutError:
        if lab.built:
            return Behaviour(verdict="hang", evidence=f"It did not end within {seconds:g} s.")
        return Behaviour(verdict="unknown", evidence=f"It did not start within {seconds:g} s.")
    except Exception as error:
        kind = "" if isinstance(error, BabiError) else "The probe failed. "
        return Behaviour(verdict="unknown", evidence=kind + describe(error))
    return found
