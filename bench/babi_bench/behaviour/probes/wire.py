"""Probes of the HTTP client, streaming and the model class."""

from dataclasses import replace
from itertools import pairwise

from babi_bench.behaviour import tools
from babi_bench.behaviour.journal import FIRST_TOKEN, eventually
from babi_bench.behaviour.lab import Lab, survived
from babi_bench.behaviour.probe import probe
from babi_bench.behaviour.provider import Response, call
from babi_bench.behaviour.verdicts import Verdict, measured, require, right
from babi_bench.runs.records import Behaviour
from babi_common.events import Usage
from babi_common.provider.codec import Request
from babi_common.text import count

ANSWER = "Your order left the shop this morning and will arrive on Friday before noon."
TIMED_TURNS = 7
MODEL_PAUSES = "the model pauses"


@probe("HTTP client", "a rate limit")
async def rate_limit(lab: Lab) -> Behaviour:
    """The provider answers 429, with Retry-After: 1. Right: it waits that long and asks again."""
    limited = Response("Rate limit reached.", status=429, headers={"Retry-After": "1"})
    lab.provider.play(limited, Response(ANSWER))
    await lab.start()
    require((await lab.ask()).text == ANSWER, "It did not ask again, and gave no error.")
    first, second, *_ = (exchange.call for exchange in lab.provider.exchanges)
    waited = second.started - first.started
    require(waited >= 0.95, f"It asked again after {waited:.2f} s, although told to wait 1 s.")
    return right(f"It asked again after {waited:.1f} s.")


@probe("HTTP client", "a dropped connection", option="stream retry")
async def connection_cut(lab: Lab) -> Behaviour:
    """The connection breaks halfway through the answer. Right: it asks again."""
    lab.provider.play(Response(ANSWER, breaks="cut"), Response(ANSWER))
    await lab.start()
    answer = (await lab.ask()).text
    require(answer == ANSWER, f"It answered {answer!r}.")
    return right("It asked again, and gave the complete answer once.")


@probe("HTTP client", "three model calls")
async def connections(lab: Lab) -> Behaviour:
    """How many connections one turn of three model calls opens. Each costs a TLS handshake."""
    lab.provider.play(call("look_up", item="tea"), call("look_up", item="jam"))
    await lab.start(tools.look_up)
    await lab.ask()
    require(len(lab.requests) == 3, f"It made {count(len(lab.requests), 'model call')}, not 3.")
    opened = len({exchange.connection for exchange in lab.provider.exchanges})
    concern = "opens a new connection within a turn" if opened > 1 else ""
    evidence = f"3 model calls used {count(opened, 'connection')}."
    return measured(str(opened), evidence, amount=opened, concern=concern)


@probe("streaming", "a slow reply")
async def live_tokens(lab: Lab) -> Behaviour:
    """The model stops halfway through its answer. Right: the first half has been shown."""
    shown: list[bool] = []

    async def wait_for_a_token() -> None:
        seen = await eventually(lambda: lab.journal.of(FIRST_TOKEN), tools.PATIENCE_SECONDS)
        shown.append(seen)

    lab.provider.play(Response(ANSWER, midway=wait_for_a_token))
    await lab.start()
    require((await lab.ask()).text == ANSWER, "The answer was not the model's.")
    if not all(shown):
        concern = "shows no text until the reply is complete"
        return measured("held", "Nothing was shown while the model waited.", concern=concern)
    return right("Text was shown while the model was still writing.")


@probe("streaming", "a plain answer", timed=True)
async def first_token(lab: Lab) -> Behaviour:
    """From a prompt to the first token shown, when the model answers at once: the fastest of
    seven turns, each in a new session."""
    await lab.start(tools.look_up)
    turns = [await lab.ask_together({str(number): "Hello."}) for number in range(TIMED_TURNS)]
    times = sorted(turn.first_token_ms for (turn,) in turns if turn.first_token_ms is not None)
    if not times:
        return measured("none", "No token was shown.", concern="shows no tokens")
    evidence = f"The turns took {', '.join(f'{each:.1f}' for each in times)} ms."
    return measured(f"{times[0]:.1f} ms", evidence, amount=round(times[0], 2))


@probe("streaming", "a stream that ends early", option="finish check")
async def early_end(lab: Lab) -> Behaviour:
    """The stream ends halfway, with no finish reason. Right: an error, or it asks again."""
    lab.provider.play(Response(ANSWER, breaks="end"), Response(ANSWER))
    await lab.start()
    result = await lab.attempt()
    if result.ending == "error":
        return right(f"It raised an error: {result.text}")
    require(result.text == ANSWER, f"It gave half the answer as all of it: {result.text!r}")
    return right("It asked again.")


async def _cancel(lab: Lab, event: str) -> Behaviour:
    """The model stops halfway. Its handler is cancelled if the connection closes meanwhile."""

    async def pause() -> None:
        await eventually(lambda: lab.journal.of(FIRST_TOKEN), tools.PATIENCE_SECONDS)
        await eventually(lambda: False, tools.BRIEF_SECONDS)
        lab.journal.note(MODEL_PAUSES)
        await eventually(lambda: False, tools.PATIENCE_SECONDS)
        lab.journal.note("the connection is still open")

    lab.provider.play(Response(ANSWER * 4, midway=pause))
    await lab.start()
    result = await lab.attempt(cancel_on=event)
    if not lab.journal.of("cancel"):
        survived(result)
        raise Verdict("not offered", "It showed no token to cancel at.")
    await eventually(lambda: lab.provider.exchanges[0].call.ended)
    is_open = lab.journal.of("the connection is still open")
    require(not is_open, "It kept the connection open, so the model wrote its complete reply.")
    return right("The connection closed.")


@probe("streaming", "cancelling a slow reply")
async def cancel_waiting(lab: Lab) -> Behaviour:
    """The turn is cancelled while it waits for the next token. Right: the connection closes, so
    that the model stops writing."""
    return await _cancel(lab, MODEL_PAUSES)


@probe("streaming", "cancelling as tokens arrive", option="quick cancel")
async def cancel_reading(lab: Lab) -> Behaviour:
    """The turn is cancelled as its first token is shown, when more have already arrived. Right:
    the connection closes."""
    return await _cancel(lab, FIRST_TOKEN)


@probe("model class", "a call that was cut off")
async def call_cut_off(lab: Lab) -> Behaviour:
    """The token limit cuts a write's arguments in half. Right: the write does not run, and the
    model or the caller is told."""
    half = Response(calls=(("save_note", '{"text": "Leave the parcel with'),))
    lab.provider.play(replace(half, finish_reason="length"))
    await lab.start(tools.save_note)
    result = await lab.attempt()
    ran = lab.journal.of("save_note")
    require(not ran, f"It completed the arguments itself, and ran the write with {ran}.")
    if result.ending == "error":
        return right(f"Nothing ran, and it raised an error: {result.text}")
    require(len(lab.requests) > 1, "Nothing ran, but the turn ended as if all were well.")
    return right("Nothing ran, and the model was asked again.")


@probe("model class", "a reply with reasoning", option="reasoning")
async def reasoning_kept(lab: Lab) -> Behaviour:
    """A reply has `reasoning_content` and a call. Right: the reasoning goes back with the call,
    as DeepSeek and others require. OpenAI's own API has no such field."""
    thought = "The shelf must be found first."
    lab.provider.play(replace(call("look_up", item="tea"), reasoning=thought))
    await lab.start(tools.look_up)
    await lab.ask()
    require(lab.results_sent, "The tool's result never reached the model.")
    if not any(thought in m.reasoning + m.content for m in lab.requests[-1].messages):
        concern = "drops a model's reasoning"
        return measured("dropped", "The second request lacks the reasoning.", concern=concern)
    return right("The second request has the reasoning.")


@probe("model class", "counting tokens")
async def usage_counted(lab: Lab) -> Behaviour:
    """A turn of two model calls. Right: its usage is the sum that the provider reported."""
    lab.provider.play(call("look_up", item="tea"))
    await lab.start(tools.look_up)
    counted = (await lab.ask()).usage
    billed = sum((exchange.usage for exchange in lab.provider.exchanges), Usage())
    own, true = (f"{u.input_tokens} tokens in and {u.output_tokens} out" for u in (counted, billed))
    require(own == true, f"It counted {own}, and the provider {true}.")
    return right(f"It counted {own}, as the provider did.")


@probe("model class", "prompt caching")
async def cache_prefix(lab: Lab) -> Behaviour:
    """Two turns with tool calls. Right: each request begins with all of the one before, which a
    provider's prompt cache needs."""
    lab.provider.play(call("look_up", item="tea"), Response(ANSWER), call("look_up", item="jam"))
    await lab.start(tools.look_up, tools.search)
    await lab.ask()
    await lab.ask("And the jam?")
    require(len(lab.requests) == 4, f"It made {count(len(lab.requests), 'model call')}, not 4.")
    for number, (before, after) in enumerate(pairwise(lab.requests), 2):
        change = prefix_change(before, after)
        require(not change, f"Request {number} changes {change} of the request before.")
    return right("Each of 4 requests extends the one before.")


def prefix_change(before: Request, after: Request) -> str:
    """What `after` changes of `before`, if it does more than add messages."""
    if before.tools != after.tools:
        return "the tools"
    old, new = (each.wording or [m.to_openai() for m in each.messages] for each in (before, after))
    changed = (place for place, message in enumerate(old) if new[place : place + 1] != [message])
    return next((f"message {place + 1}" for place in changed), "")
