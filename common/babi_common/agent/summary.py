"""Asks the model to summarise the turns that no longer fit its context."""

from babi_common.agent.context import Context
from babi_common.events import Notice
from babi_common.provider.deltas import stream_deltas
from babi_common.provider.exchange import current_exchange
from babi_common.provider.failures import AnswerCutError, PassingError

INSTRUCTIONS = """\
Summarise this earlier part of a coding session for the agent that will carry on without it.
Keep the user's requests and constraints, decisions, files read and changed, results, errors, and \
what is left to do. Keep names, paths and figures exact. Write at most 500 words."""


async def summarize(context: Context, earlier: str, conversation: str) -> str:
    context.emit(Notice("Summarising older messages to fit the context."))
    text = f"The summary so far:\n{earlier}\n\nWhat followed:\n{conversation}"
    messages = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": text if earlier else conversation},
    ]
    pieces = []
    try:
        async for delta in stream_deltas(context.runner.client, {"messages": messages}):
            pieces.append(delta.content)
    except AnswerCutError:
        # Otherwise a small `max_tokens` would fail every later turn of the session.
        if not any(pieces):
            raise
        pieces.append("\n[The token limit cut this summary short.]")
    if ending := current_exchange.get().ending:
        context.add_usage(ending.usage)
    if summary := "".join(pieces).strip():
        return summary
    raise PassingError("The model wrote no summary.", code="empty_reply")
