"""The agent loop written by hand, with no framework."""

import asyncio
from contextlib import aclosing

from babi_common.agent.turn import Turn
from babi_common.messages import Message
from babi_common.provider.codec import Reply


class NativeBackend:
    async def run(self, turn: Turn) -> None:
        for _ in range(turn.steps_left):
            reply = await self._call_model(turn)
            if not reply.calls:
                return
            async with asyncio.TaskGroup() as tools:
                for call in reply.calls:
                    tools.create_task(turn.run_tool(call.id))

    async def _call_model(self, turn: Turn) -> Message:
        async with aclosing(turn.stream(await turn.next_request())) as parts:
            async for part in parts:
                if isinstance(part, Reply):
                    reply = part
                else:
                    turn.context.emit(part)
        return await turn.record_reply(reply.text, reply.reasoning, reply.calls)
