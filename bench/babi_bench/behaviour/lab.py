"""What a probe works with: the model, the agent's process, and the journal of side effects."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from babi_bench.behaviour.journal import Journal, eventually
from babi_bench.behaviour.orders import Ask, Build, Close, Decide, Order, Result, Resume
from babi_bench.behaviour.provider import Provider
from babi_bench.behaviour.verdicts import Verdict
from babi_bench.contestants.pool import Session
from babi_common.errors import BabiError
from babi_common.events import Error
from babi_common.provider.codec import Request
from babi_common.stock import StockTool

if TYPE_CHECKING:
    from pydantic import BaseModel

T = TypeVar("T")

PROMPT = "Please help with my order."


class Lab:
    """A turn that must end with an answer, and does not, ends the probe with that verdict."""

    def __init__(
        self,
        provider: Provider,
        journal: Journal,
        open_session: Callable[[], AbstractAsyncContextManager[Session]],
        build: Build,
    ) -> None:
        self.provider, self.journal = provider, journal
        self.log: list[tuple[float, Order | Result | str]] = []
        self.built: Result | None = None
        self._open_session, self._build = open_session, build
        self._opened = AsyncExitStack()
        self._session: Session | None = None

    @property
    def requests(self) -> list[Request]:
        return [exchange.call.request for exchange in self.provider.exchanges]

    @property
    def results_sent(self) -> list[str]:
        """The tools' results in the latest request."""
        return [m.content for m in self.requests[-1].messages if m.role == "tool"]

    async def start(
        self,
        *tools: StockTool,
        output_type: Callable[[], "type[BaseModel]"] | None = None,
        **features: Any,
    ) -> None:
        """Build the agent. `features` are fields of `Build`."""
        self._build = msgspec.structs.replace(
            self._build,
            tools=[_reference(tool.function) for tool in tools],
            output_type=_reference(output_type) if output_type else "",
            context_tokens=self.provider.context_tokens,
            **features,
        )
        await self._start()

    async def restart(self) -> None:
        """Kill the agent's process, and build the same agent in another."""
        self.log.append((time.monotonic(), "kill -9, then the same agent in a new process"))
        await self.kill()
        await self._start()

    async def attempt(self, prompt: str = PROMPT, *, cancel_on: str = "") -> Result:
        """A turn, however it ends."""
        return (await self.send(Ask({"main": prompt}, cancel_on)))[0]

    async def ask(self, prompt: str = PROMPT) -> Result:
        return survived(await self.attempt(prompt))

    async def ask_together(self, prompts: dict[str, str]) -> list[Result]:
        return [survived(result) for result in await self.send(Ask(prompts))]

    async def decide(self, *, approved: bool) -> Result:
        return survived((await self.send(Decide(approved)))[0])

    async def resume(self) -> Result:
        return survived((await self.send(Resume()))[0])

    async def crash_on(self, event: str, work: Coroutine[Any, Any, T]) -> None:
        """Begin `work`, and restart the agent once the journal has this event."""
        turn = asyncio.create_task(work)
        try:
            await eventually(lambda: turn.done() or self.journal.of(event))
            if turn.done():
                turn.result()
                raise Verdict("silently wrong", f"The turn ended before `{event}`.")
        finally:
            turn.cancel()
        await asyncio.wait([turn])
        await self.restart()

    async def send(self, order: Order) -> list[Result]:
        assert self._session, "The probe has not started the agent."
        self.log.append((time.monotonic(), order))
        turn = await self._session.ask(msgspec.json.encode(order).decode())
        if isinstance(turn.outcome, Error):
            await self.kill()
            if turn.outcome.code == "harness" or isinstance(order, Build):
                raise BabiError(turn.outcome.message)
            raise Verdict("crash", turn.lost or "It ended its process.")
        results = msgspec.json.decode(turn.outcome.text, type=list[Result])
        if not isinstance(order, Build):
            self.log += [(time.monotonic(), result) for result in results]
        if lacking := [result.text for result in results if result.ending == "not offered"]:
            raise Verdict("not offered", lacking[0])
        return results

    async def close(self) -> None:
        """The agent flushes its spans, and its worker is free for the next probe."""
        if self._session and self.built:
            await self.send(Close())
        await self._release()

    async def kill(self) -> None:
        if self._session:
            await self._session.kill()
        await self._release()

    async def _start(self) -> None:
        self._session = await self._opened.enter_async_context(self._open_session())
        (built,) = await self.send(self._build)
        if built.ending == "error":  # Nothing was tried, so there is no verdict.
            raise BabiError(f"The agent could not be built. {built.text}")
        self.built = built

    async def _release(self) -> None:
        self._session = None
        await self._opened.aclose()


def survived(result: Result) -> Result:
    if result.ending in ("error", "cancelled"):
        raise Verdict("crash", result.text or "The turn cancelled itself.")
    return result


def _reference(function: Callable[..., Any]) -> str:
    return f"{function.__module__}:{function.__name__}"
