"""One trial, from its fresh workspace to its record."""

import asyncio
import shutil
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from babi_bench.contestants.kinds import abilities
from babi_bench.contestants.messages import TrialSetup, TurnResult
from babi_bench.contestants.pool import Pool
from babi_bench.execution import measure
from babi_bench.execution.contention import Contention, Core
from babi_bench.execution.graders import GraderModels, Graders
from babi_bench.execution.outcome import decide, out_of_time, shorten_reason
from babi_bench.execution.plan import Pairing, Plan
from babi_bench.model.quirks import QuirkPlayer
from babi_bench.model.relay import PATIENCE_SECONDS, Relay
from babi_bench.model.replay import Replay
from babi_bench.model.scripted import ScriptedModel
from babi_bench.model.server import Meter, ModelServer, SharedAddress, Source
from babi_bench.runs.records import Contestant, Fault, Trial, TrialDetail
from babi_bench.runs.redaction import Secrets, blank_trial, blanked
from babi_bench.scratch import remove_folder
from babi_bench.suites.faults import IDLE_TIMEOUT
from babi_bench.suites.task import Task
from babi_bench.suites.workspace import copy_workspace, prepare_workspace
from babi_common.errors import BabiError, describe
from babi_common.events import Done, Error
from babi_common.settings import ProtocolName, Provider, Settings
from babi_common.text import well_formed

Finished = tuple[Trial, TrialDetail]

_ADDRESS_ADVICE = (
    "Let its client take the address from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or "
    "DASHSCOPE_BASE_URL."
)


@dataclass(kw_only=True)
class TrialRunner:
    """Runs one contestant's trials on one host."""

    plan: Plan
    contestant: Contestant
    settings: Settings
    """The host's, with the contestant's agent."""
    pool: Pool
    relay: Relay | None
    fallback_protocol: ProtocolName | None
    """That of a live fallback model."""
    host: str
    server: ModelServer
    shared: SharedAddress | None
    contention: Contention
    secrets: Secrets
    graders: GraderModels
    _bypassed: str = ""

    async def run(self, pairing: Pairing, folder: Path, core: Core) -> Finished:
        """Whatever goes wrong costs this trial alone."""
        task, settings = pairing.task, self.settings
        trial = Trial(
            task=task.name,
            contestant=self.contestant.name,
            repeat=pairing.repeat,
            outcome="error",
            tags=task.tags,
            host=self.host,
        )
        detail = TrialDetail(prompts=list(task.prompts), row=task.row or {}, answer="")
        timeout = task.timeout or self.plan.timeout
        meter = self.new_meter(self._source(pairing, timeout), task, folder)
        turns: list[TurnResult] = []
        with self.contention.slot() as slot:
            if self.relay:
                meter.while_waiting = partial(self.contention.idle, slot)
            recorded = pairing.recordings.get(self.contestant.name)
            graders = Graders(
                self.graders,
                meter.redactor,
                recorded.grading_calls if recorded else {},
                workspace=meter.workspace,
                waiting=partial(self.contention.idle, slot),
            )
            prompts = graders.prompts(task, detail.prompts, turns, meter.paused)
            try:
                try:
                    await self.ask_each_prompt(task, prompts, folder, meter, timeout, turns, core)
                finally:
                    trial.crowded = slot.contended
                    _note_transcript(trial, detail, meter, turns)
                if self.shared:
                    self._require_metered(trial, meter, turns[-1])
                measure.note_figures(trial, meter, turns, live=self.relay is not None)
                await decide(
                    trial,
                    detail,
                    task,
                    turns[-1],
                    meter,
                    timeout=timeout,
                    confined=settings.sandbox != "off",
                    contestant=self.contestant,
                    judge=graders.judge,
                )
            except Exception as error:
                trial.outcome, trial.reason = "error", well_formed(describe(error))
            finally:
                if task.workspace or self.relay:  # It may be large, and the relay must not wait.
                    await asyncio.to_thread(remove_folder, folder)
                else:
                    remove_folder(folder)
        if isinstance(meter.source, Replay):
            trial.strayed = meter.source.finish()
        graders.note(trial, detail)
        for name in sorted({name for call in meter.calls for name in call.refused_settings}):
            trial.notes.append(f"ran without the setting `{name}`, which the provider refused")
        detail.calls = [call.record(settings) for call in meter.calls]
        detail = blanked(meter.redactor, detail)
        blank_trial(meter.redactor, trial)
        shorten_reason(trial, detail)
        return trial, detail

    def new_meter(self, source: Source, task: Task, folder: Path) -> Meter:
        settings = self.settings
        has_babi_tools = abilities(self.contestant).has_babi_tools
        return Meter(
            source,
            str(folder / "workspace"),
            models=tuple(filter(None, [settings.model, settings.fallback_model])),
            max_steps=settings.max_steps,
            has_many_turns=bool(task.flow),
            system_prompt="" if has_babi_tools else settings.role.prompt,
            redactor=self.secrets.redactor(folder / "workspace"),
        )

    def refuse_bypass(self, last: TurnResult) -> None:
        """What the agent did with another model is unknown, so such a trial has no result."""
        if last.bypass:
            self._bypassed = f"The agent called a model at {last.bypass}, and not through Babi."
            raise BabiError(f"{self._bypassed} {_ADDRESS_ADVICE}")

    def _require_metered(self, trial: Trial, meter: Meter, last: TurnResult) -> None:
        self.refuse_bypass(last)
        if last.redirected:
            trial.notes.append(f"has {last.redirected} in its code, and Babi took those calls")
        if not (meter.calls or meter.refused or meter.unserved):
            if last.reached:
                cause = f"The agent made no model call through Babi, but it called {last.reached}."
                raise BabiError(f"{cause} {_ADDRESS_ADVICE}")
            if isinstance(last.outcome, Done):
                trial.notes.append("answered with no model call that Babi could see")

    def _source(self, pairing: Pairing, timeout: float) -> Source:
        if pairing.task.quirk:
            return QuirkPlayer(pairing.task.quirk)
        if self.plan.model_kind != "replay":
            played = Counter[str]() if self.shared else None
            return self.relay or ScriptedModel(
                pairing.task.script, from_row=bool(pairing.task.row), played=played
            )
        if (recorded := pairing.recordings.get(self.contestant.name)) is None:
            return Replay([])
        then = recorded.trial
        if not then.reason.startswith(out_of_time(timeout)):
            return Replay(recorded.calls)
        fault = Fault("provider" if then.outcome == "error" else "contestant", then.reason)
        return Replay(recorded.calls, fault)

    def _with_own_parts(self, settings: Settings, url: str) -> Settings:
        if self.contestant.skills:
            settings = settings.replace(user_skills=True)
        if self.fallback_protocol and settings.fallback_model:
            # At an address of its own, so that what one provider wants back goes to no other.
            own = Provider(f"{url.removesuffix('/v1')}/fallback/v1", self.fallback_protocol)
            settings = settings.replace(providers={settings.fallback_model: own})
        return settings

    async def ask_each_prompt(
        self,
        task: Task,
        prompts: AsyncIterator[str],
        folder: Path,
        meter: Meter,
        timeout: float,
        turns: list[TurnResult],
        core: Core | None = None,
        *,
        has_faults: bool = False,
    ) -> None:
        if self._bypassed:  # It would spend the user's money again.
            raise BabiError(f"{self._bypassed} So it was not run again. {_ADDRESS_ADVICE}")
        if task.workspace:
            await asyncio.to_thread(prepare_workspace, task, folder / "workspace")
        else:
            prepare_workspace(task, folder / "workspace")
        for skill in map(Path, self.contestant.skills):
            _install(skill, folder / "home/skills")
        # Once: what the model itself writes into a `.env` later is no secret from it.
        await meter.redactor.refresh()
        async with self.server.route(meter) as url:
            settings = worker_settings(self.settings, folder, url)
            sources = map(Path, task.sources or ())
            settings = settings.replace(sandbox_hide=(*settings.sandbox_hide, *sources))
            settings = self._with_own_parts(settings, url)
            if task.quirk or has_faults:
                protocol = self.contestant.agent.protocol or "chat"
                settings = settings.replace(idle_timeout=IDLE_TIMEOUT, protocol=protocol)
            async with self.pool.session(
                TrialSetup(settings, task.flow, task.max_turns)
            ) as session:
                if core:
                    core.worker = session.pid
                serving = self.shared.serving(session.pid, meter) if self.shared else nullcontext()
                with serving, meter.enforcing(timeout, on_stop=session.stop):
                    async for prompt in prompts:
                        meter.start_turn()
                        turns.append(turn := await session.ask(prompt))
                        if isinstance(done := turn.outcome, Done):
                            turn.outcome = replace(done, text=measure.answer_in(done.text, meter))
                        if isinstance(turns[-1].outcome, Error) or meter.is_over:
                            break
                        fault = meter.calls[-1].fault if meter.calls else None
                        if fault and fault.blame == "provider" and not has_faults:
                            break  # The next turn's reply would hide that this one got none.


def _install(skill: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if skill.is_dir():
        copy_workspace(skill, folder / skill.name)
    else:
        shutil.copy(skill, folder)


def worker_settings(settings: Settings, folder: Path, url: str) -> Settings:
    """With no key, a home of its own, and the model server as its provider."""
    return settings.served_by(url, settings.protocol or "chat").replace(
        undo=False,
        home=folder / "home",
        workspace=folder / "workspace",
        hermetic=True,
        **dict.fromkeys(["sandbox_read", "sandbox_write", "sandbox_env"], ()),
        # The relay watches for a silent provider, and may hold a request for a rate limit.
        idle_timeout=min(settings.idle_timeout + 2 * PATIENCE_SECONDS, 86_400),
    )


def _note_transcript(
    trial: Trial, detail: TrialDetail, meter: Meter, turns: list[TurnResult]
) -> None:
    detail.answers = [turn.outcome.text for turn in turns if isinstance(turn.outcome, Done)]
    if turns and isinstance(turns[-1].outcome, Done):
        detail.answer = detail.answers[-1]
    detail.steps = [step for turn in turns for step in turn.steps]
    detail.tools = measure.tool_uses(meter, turns)
    trial.tool_calls = len(detail.tools)
    measure.count_tokens(trial, meter)
