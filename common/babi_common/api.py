"""Babi from Python, in one call."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from babi_common.agent.context import Approver, Tool
from babi_common.agent.structured import check_schema
from babi_common.attachments import Attachable
from babi_common.events import Event
from babi_common.runner import Runner
from babi_common.settings import Role, load_settings


async def run_turn(
    prompt: str,
    *,
    session_id: str | None = None,
    attachments: Sequence[Attachable] = (),
    tools: Sequence[Tool] = (),
    hooks: Sequence[object] = (),
    approver: Approver | None = None,
    schema: dict[str, Any] | None = None,
    **settings: Any,
) -> AsyncGenerator[Event]:
    """Run one turn and yield its events, the last of which is `Done` or `Error`.

    `settings` go on top of the user's own, such as `backend="langgraph"` or `workspace="."`.
    For many turns, keep one `Runner` instead.
    """
    if schema is not None:
        check_schema(schema)
    role = Role(output_schema=schema)
    async with (
        Runner(load_settings(**settings), tools=tools, hooks=hooks) as runner,
        aclosing(
            runner.stream(
                prompt, session_id=session_id, role=role, approver=approver, attachments=attachments
            )
        ) as turn,
    ):
        async for event in turn:
            yield event
