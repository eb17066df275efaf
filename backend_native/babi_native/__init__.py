"""The agent loop written by hand, on the openai SDK."""

import asyncio
from contextlib import aclosing
from typing import Any

from openai import AsyncOpenAI

from babi_common.agent.turn import Turn
from babi_common.messages import Call, Message
from babi_common.provider.deltas import stream_deltas


class NativeBackend:
    def __init__(self, client: AsyncOpenAI) -> None:
        self._client = client

    async def run(self, turn: Turn) -> None:
        for _ in range(turn.steps_left):
            reply = await self._call_model(turn)
            if not reply.calls:
                return
            async with asyncio.TaskGroup() as tools:
                for call in reply.calls:
                    tools.create_task(turn.run_tool(call.id))

    async def _call_model(self, turn: Turn) -> Message:
        request = await turn.next_request()
        system = {"role": "system", "content": request.system_prompt}
        body: dict[str, Any] = {"messages": [system, *(m.to_openai() for m in request.messages)]}
        if request.tools:
            body["tools"] = [tool.spec for tool in request.tools]

        text, reasoning, calls = [], [], []
        async with aclosing(stream_deltas(self._client, body)) as deltas:
            async for delta in deltas:
                if delta.content:
                    turn.show_text(delta.content)
                    text.append(delta.content)
                if delta.reasoning_content:
                    turn.show_reasoning(delta.reasoning_content)
                    reasoning.append(delta.reasoning_content)
                for call in delta.tool_calls:
                    calls.append(Call(call.id, call.function.name, call.function.arguments))
        return await turn.record_reply("".join(text), "".join(reasoning), calls)
