"""One turn, from its first event to its outcome."""

import asyncio
import logging
from functools import partial

import msgspec

from babi_common.agent import features
from babi_common.agent.context import Context
from babi_common.agent.dispatch import Dispatcher
from babi_common.agent.failover import Failover
from babi_common.agent.hooks import Hooks
from babi_common.agent.recovery import run_to_answer
from babi_common.agent.summary import summarize
from babi_common.agent.turn import Turn
from babi_common.errors import BabiError
from babi_common.events import Error, Outcome, TurnStart
from babi_common.messages import Message
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.exchange import Exchange, current_exchange
from babi_common.session.history import MIN_BUDGET, History, estimate_tokens
from babi_common.text import well_formed

log = logging.getLogger(__name__)


async def conduct(context: Context, endpoint: Endpoint, prompt: str, interrupted: bool) -> Outcome:
    """Never raises. A turn that was `interrupted` before it began still stores its prompt."""
    settings, session = context.settings, context.session
    about = (settings.backend, endpoint.model, endpoint.provider, prompt, session.parent_id)
    context.emit(TurnStart(session.id, *about))
    turn = None
    try:
        hooks = Hooks(context)
        dispatcher = Dispatcher(context, hooks)
        dispatcher.close_open_calls()
        session.append(Message("user", prompt))
        if len(session.messages) > 1:  # A new session's state is stored with its first message.
            session.save_state()
        if interrupted:
            raise asyncio.CancelledError
        backend = await context.runner.ready(settings.backend)
        turn = await _prepare(context, endpoint, hooks, dispatcher)
        try:
            return await run_to_answer(backend, turn)
        finally:
            dispatcher.close_open_calls()
    except asyncio.CancelledError:
        code, message = "interrupted", "The turn was interrupted."
    except BabiError as error:
        code, message = error.code, error.message
    except Exception as error:
        log.debug("A turn failed", exc_info=True)
        code, message = "internal", f"{settings.backend}: {type(error).__name__}: {error}"
    message = well_formed(settings.keys.redact(message))
    return Error(code, message, turn.steps if turn else 0, context.usage, session.id)


async def _prepare(
    context: Context, endpoint: Endpoint, hooks: Hooks, dispatcher: Dispatcher
) -> Turn:
    settings, runner = context.settings, context.runner
    system_prompt = await features.equip(context)
    context.add_tools(*runner.tools)
    history = _history(context, system_prompt)
    used_ids = {call.id for message in context.session.messages for call in message.calls}
    exchange = Exchange(settings, endpoint, endpoint.model, used_ids)
    current_exchange.set(exchange)  # The turn has its own task, so this is the turn's alone.
    failover = Failover(settings, endpoint, runner.breaker)
    return Turn(context, system_prompt, history, hooks, dispatcher, exchange, failover)


def _history(context: Context, system_prompt: str) -> History:
    settings, session = context.settings, context.session
    specs = msgspec.json.encode([tool.spec for tool in context.tools.values()]).decode()
    room = max(settings.context_tokens - estimate_tokens(system_prompt + specs), MIN_BUDGET)
    return History(
        session,
        budget=None if settings.history == "full" else room,
        summarize=partial(summarize, context) if settings.history == "summary" else None,
        request_position=len(session.messages) - 1,
    )
