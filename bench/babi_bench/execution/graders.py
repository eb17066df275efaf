"""The models that the harness itself calls: the judge, and the one that plays the user.

They never go through a trial's meter, so nothing of theirs counts as the contestant's.
"""

import asyncio
import json
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, aclosing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from babi_bench.contestants.messages import TurnResult
from babi_bench.model.replay import stable
from babi_bench.model.server import WORKSPACE
from babi_bench.runs import wire
from babi_bench.runs.records import Grader, GraderModel, Trial, TrialDetail, WireCall
from babi_bench.runs.redaction import blanked
from babi_bench.suites.judge import RESULT_LINE, Ask, is_verdict
from babi_bench.suites.task import NotMeasuredError, Task
from babi_bench.suites.user import next_message
from babi_common.errors import BabiError
from babi_common.events import Done, Event, Usage
from babi_common.messages import Message
from babi_common.provider import chat
from babi_common.provider.client import ModelCall, ModelClient
from babi_common.provider.codec import Reply, Request
from babi_common.provider.exchange import Exchange, Profiles
from babi_common.provider.failures import ProviderError
from babi_common.provider.profile import Profile
from babi_common.provider.retries import Breaker
from babi_common.redaction import Redactor
from babi_common.settings import AgentSpec, Settings

MAX_SECONDS = 600
"""For one reply, with its retries."""
CALLED: dict[Grader, str] = {"judge": "The judge", "user": "The model that plays the user"}
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24,}")

Calls = dict[Grader, list[WireCall]]
Waiting = Callable[[], AbstractContextManager[None]]


def grader_settings(settings: Settings, role: Grader, model: str) -> Settings:
    """The user's provider, with none of the model settings that are under test."""
    agent = AgentSpec(
        model=model,
        base_url=settings.base_url,
        protocol=settings.protocol,
        max_retries=settings.max_retries,
        idle_timeout=settings.idle_timeout,
        temperature=0 if role == "judge" else None,
    )
    return settings.with_agent(agent)


class GraderModels:
    """What all the trials on one machine share."""

    def __init__(
        self, client: ModelClient, settings: Settings, models: dict[Grader, GraderModel]
    ) -> None:
        self.models = models
        self._client, self._settings = client, settings
        self._profiles: Profiles = defaultdict(Profile)

    async def ask(self, role: Grader, messages: list[Message], tokens: "_Tokens") -> Reply:
        settings = grader_settings(self._settings, role, self.models[role].model)
        exchange = Exchange(self._client, settings, Breaker(), self._profiles)
        exchange.watcher = tokens
        try:
            async with asyncio.timeout(MAX_SECONDS):
                while exchange.reply is None:
                    try:
                        async with aclosing(exchange.stream(Request(list(messages)))) as parts:
                            async for _ in parts:
                                pass
                    except ProviderError as error:
                        await asyncio.sleep(exchange.recover(error)[1])
        except TimeoutError:
            raise BabiError(f"{CALLED[role]} gave no reply in {MAX_SECONDS} s.") from None
        except BabiError as error:
            raise BabiError(f"{CALLED[role]} failed. {error.message}") from None
        return exchange.reply


@dataclass
class _Tokens:
    used: Usage = field(default_factory=Usage)
    is_known: bool = True

    def add_call(self, call: ModelCall) -> None:
        pass

    def add_usage(self, usage: Usage) -> None:
        self.used += usage

    def emit(self, event: Event) -> None:
        pass


class Graders:
    """One trial's. A recorded reply is used again if the same model was asked the same."""

    def __init__(
        self,
        shared: GraderModels,
        redactor: Redactor,
        recorded: Calls | None = None,
        *,
        workspace: str = WORKSPACE,
        waiting: Waiting = nullcontext,
    ) -> None:
        self._shared, self._redactor, self._recorded = shared, redactor, dict(recorded or {})
        self._workspace, self._waiting = workspace, waiting
        self._calls: Calls = {}
        self._tokens: dict[Grader, _Tokens] = defaultdict(_Tokens)
        self._seconds: dict[Grader, float] = defaultdict(float)
        self._strayed = ""

    @property
    def judge(self) -> Ask:
        return partial(self._ask, "judge")

    async def prompts(
        self, task: Task, said: list[str], turns: Sequence[TurnResult], paused: Waiting
    ) -> AsyncIterator[str]:
        """The task's own, and then its user's, which are added to `said`."""
        for prompt in task.prompts:
            yield prompt
        while (user := task.user) and len(said) < user.max_turns:
            if user.script and "user" not in self._shared.models:
                message = next(iter(user.script[len(said) - len(task.prompts) :]), None)
            else:
                answers = [turn.outcome.text for turn in turns if isinstance(turn.outcome, Done)]
                with paused():
                    message = await next_message(
                        user.role, said, answers, partial(self._ask, "user")
                    )
            if message is None:
                return
            said.append(message)
            yield message

    def note(self, trial: Trial, detail: TrialDetail) -> None:
        detail.grading_calls = detail.grading_calls | self._calls
        trial.strayed = trial.strayed or self._strayed
        for role, tokens in self._tokens.items():
            model = self._shared.models[role].model
            trial.grading_usage[role] = {model: tokens.used} if tokens.is_known else None
        for role, seconds in self._seconds.items():
            trial.grading_ms[role] = round(seconds * 1000, 3)

    async def _ask(self, role: Grader, messages: list[Message]) -> str:
        if (model := self._shared.models.get(role)) is None:
            raise NotMeasuredError(f"The run has no model for `{role}`. Name one: --{role}-model.")
        placeless = (
            replace(each, content=each.content.replace(self._workspace, WORKSPACE))
            for each in messages
        )
        messages = [blanked(self._redactor, each) for each in placeless]
        if recorded := self._recording_of(role, model, messages):
            reply = wire.read_reply(recorded)
            self._tokens[role].add_usage(reply.usage or Usage())
        elif model.is_live:
            reply = await self._ask_live(role, messages)
        else:
            raise NotMeasuredError(
                f"{CALLED[role]} has no recorded reply to this. To ask it, add --{role}-model."
            )
        self._tokens[role].is_known &= reply.usage is not None
        request = {"model": model.model, "messages": [each.to_openai() for each in messages]}
        response = chat.Writer(request, role).document(reply).decode()
        self._calls.setdefault(role, []).append(
            WireCall(streamed=False, request=request, status=200, response=response)
        )
        return reply.text

    async def _ask_live(self, role: Grader, messages: list[Message]) -> Reply:
        started = time.monotonic()
        try:
            with self._waiting():
                return await self._shared.ask(role, messages, self._tokens[role])
        finally:
            self._seconds[role] += time.monotonic() - started

    def _recording_of(
        self, role: Grader, model: GraderModel, messages: list[Message]
    ) -> WireCall | None:
        """A verdict is never taken from another answer. A user may continue, as a model does."""
        calls = [c for c in self._recorded.get(role, ()) if c.request.get("model") == model.model]
        asked, turn = _essence(messages), len(self._calls.get(role, ()))
        same = next((c for c in calls if _essence(wire.read_request(c).messages) == asked), None)
        if (
            same
            and role == "judge"
            and model.is_live
            and not is_verdict(wire.read_reply(same).text)
        ):
            return None
        if same or role == "judge" or model.is_live or turn >= len(calls):
            return same
        self._strayed = self._strayed or f"the user's message {turn + 1} replied to something else"
        return calls[turn]


def _essence(messages: list[Message]) -> list[str]:
    """Without the times and random ids in tools' results."""

    def settled(line: str) -> str:
        if line.startswith(RESULT_LINE):
            with suppress(ValueError):
                return _RANDOM_ID.sub("…", stable(str(json.loads(line)["result"])))
        return line

    return [settled(line) for message in messages for line in message.content.split("\n")]
