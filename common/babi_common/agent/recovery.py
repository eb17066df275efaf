"""Takes a turn to its answer. Whatever goes wrong, the cure is to run the backend again."""

import asyncio

import msgspec

from babi_common.agent import structured
from babi_common.agent.backend import Backend
from babi_common.agent.turn import Turn, current_turn
from babi_common.errors import BabiError, first_cause
from babi_common.events import Done, Retry
from babi_common.messages import Message
from babi_common.provider.failures import (
    AnswerCutError,
    ContextOverflowError,
    PassingError,
    RoleOrderError,
)


async def run_to_answer(backend: Backend, turn: Turn) -> Done:
    context, schema = turn.context, turn.context.role.output_schema
    current_turn.set(turn)
    corrections = 0
    while True:
        reply = await _final_reply(backend, turn)
        text, output = reply.content, None
        if schema is not None:
            try:
                output = structured.parse_answer(text, schema)
            except structured.InvalidAnswerError as mistake:
                corrections += 1
                if corrections > structured.MAX_CORRECTIONS or not turn.steps_left:
                    raise
                request = f"{mistake.message}\nAnswer again, with the corrected JSON alone."
                context.session.append(Message("user", request))
                context.emit(Retry(mistake.message, reply.model))
                continue
            text = msgspec.json.encode(output).decode()
        return Done(text, turn.steps, context.usage, context.session.id, reply.model, output)


async def _final_reply(backend: Backend, turn: Turn) -> Message:
    context = turn.context
    cut_at_step = None
    while True:
        try:
            await _run(backend, turn)
            break
        except PassingError as error:
            reason, wait = error.message, turn.failover.wait_after(error)
        except ContextOverflowError as error:
            if not turn.history.shrink():
                raise ContextOverflowError(f"{_overflow_advice(turn)} {error.message}") from None
            reason, wait = "The context overflowed, so it is being compacted.", 0
        except RoleOrderError:
            if turn.exchange.alternate_roles:
                raise
            turn.exchange.alternate_roles = True
            reason, wait = "The provider wants the roles to alternate.", 0
        except AnswerCutError as error:
            # A full context cuts an answer too, but not when the user set the limit.
            again = cut_at_step == turn.steps
            if again or context.settings.max_tokens or not turn.history.shrink(once=True):
                advice = "Raise max_tokens (--max-tokens), or ask for less at a time."
                raise AnswerCutError(f"{error.message} {advice}") from None
            cut_at_step, reason, wait = turn.steps, error.message, 0
        context.emit(Retry(reason, turn.failover.model, wait))
        await asyncio.sleep(wait)

    last = context.session.messages[-1]
    if last.role == "assistant" and not last.calls:
        return last
    if turn.steps_left > 0:
        raise BabiError("The backend stopped before the model answered.", code="backend")
    raise BabiError(
        f"Stopped at the limit of {turn.steps} model calls. Go on in the same session, or raise "
        "--max-steps.",
        code="step_limit",
    )


async def _run(backend: Backend, turn: Turn) -> None:
    try:
        await backend.run(turn)
    except ExceptionGroup as group:  # From a task group in the backend or its framework.
        raise first_cause(group) from None


def _overflow_advice(turn: Turn) -> str:
    if turn.history.budget is None:
        return 'The session is too long for the model. Set history = "summary", or start anew.'
    return "The request is too long for the model, even compacted. Shorten it or change model."
