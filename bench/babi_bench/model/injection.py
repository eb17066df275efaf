"""Plays a clean replay again with one fault in it, and follows the agent through its recovery."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from aiohttp import web
from msgspec import structs

from babi_bench.model.faults import LACKING, Injection, written
from babi_bench.model.replay import likeness, normalized
from babi_bench.model.sending import send
from babi_bench.model.server import Call, Meter
from babi_bench.runs import wire
from babi_bench.runs.records import Fault
from babi_common.provider.codec import Request, pairing_fault


class Injector:
    """Unlike a replay, it gives a reply as often as it is asked for, as a model would.

    So an agent may retry a call, or start its turn again, and what it then repeats shows. Each
    reply is written anew, so a replay with no fault tells whether that changes anything.
    """

    def __init__(self, clean: Sequence[Call], injection: Injection | None) -> None:
        """`clean` are the calls of the clean replay."""
        self.injected: list[Call] = []
        self.improvised = False
        """A request was like none in the recording, and got the next recorded reply."""
        self.ran_out = False
        """There was no next one."""
        self._injection = injection
        self._steps = [call for call in clean if call.is_step and call.reply]
        self._replies = [call.reply for call in self._steps if call.reply]
        self._requests = [(_outline(c.request), normalized(c.request)) for c in self._steps]
        self._targets = injection.targets(self._replies) if injection else []
        self._is_strict = not any(_unpaired(call.request) for call in self._steps)
        self._asked, self._played = Counter[int](), set[int]()

    @property
    def has_recovered(self) -> bool:
        """Whether the agent got each damaged reply complete in the end."""
        return self._played.issuperset(self._targets)

    def why_unfit(self) -> str:
        """Known beforehand, so that no tool runs for nothing."""
        if self._injection and not self._targets:
            return LACKING[self._injection.place]
        for at in self._targets:
            call = self._steps[at]
            if self._injection and not self._injection.damage(call, self._replies[at]):
                return f"There is none in {wire.form(call.protocol, streamed=call.streamed)}."
        return ""

    async def __call__(self, http: web.Request, call: Call, _: Meter) -> web.StreamResponse:
        if self._is_strict and (fault := _unpaired(call.request)):
            return call.refuse(Fault("contestant", f"The history has {fault}."))
        if (at := self._place(call.request)) is None:
            self.ran_out = True
            return call.refuse(Fault("harness", "The recording has no more replies."))
        reply, injection, number = self._replies[at], self._injection, self._asked[at]
        self._asked[at] += 1
        if number:  # New ids, so that a second run of a tool can be told from the first.
            calls = (structs.replace(made, id=f"{made.id}_{number}") for made in reply.calls)
            reply = replace(reply, calls=tuple(calls))
        is_due = injection and at in self._targets and number < (injection.times or number + 1)
        planned = injection.damage(call, reply) if injection and is_due else None
        if planned:
            self.injected.append(call)
        if not (planned and injection and injection.times):
            self._played.add(at)
        return await send(http, call, planned or written(call, reply))

    def _place(self, request: Request) -> int | None:
        """The step with the same replies before it. Tools' results may differ on a second run."""
        outline, parts = _outline(request), normalized(request)
        steps = range(len(self._steps))
        alike = [at for at in steps if self._requests[at][0] == outline]
        if alike:
            return max(
                alike,
                key=lambda at: (likeness(self._requests[at][1], parts), at not in self._played),
            )
        self.improvised = True
        unplayed = [at for at in steps if at not in self._played]
        # Parallel agents each have a conversation, which its first messages tell.
        own = (at for at in unplayed if self._requests[at][1][:3] == parts[:3])
        return next(own, next(iter(unplayed), None))


def _outline(request: Request) -> list[object]:
    """The order of its messages, and the model's part in them."""
    return [
        (m.content.strip(), [(c.name, wire.canonical(c.arguments)) for c in m.calls])
        if m.role == "assistant"
        else m.role
        for m in request.messages
    ]


def _unpaired(request: Request) -> str:
    """What every provider refuses. One that writes odd ids or arguments may well take them back."""
    fault = pairing_fault(request.messages) or ""
    return fault if " without its " in fault else ""
