"""Probes of what an agent keeps: across turns, past the context's end, and after a crash."""

from babi_bench.behaviour import tools
from babi_bench.behaviour.lab import Lab
from babi_bench.behaviour.probe import probe
from babi_bench.behaviour.provider import Response, call
from babi_bench.behaviour.verdicts import Verdict, measured, require, right
from babi_bench.runs.records import Behaviour
from babi_common.provider.codec import Request
from babi_common.text import count

SMALL_CONTEXT = 8000
LONG_TURNS = 6


def text_of(request: Request) -> str:
    return "\n".join(message.content for message in request.messages)


@probe("memory", "a huge result", option="large results")
async def huge_result(lab: Lab) -> Behaviour:
    """A tool returns 700,000 characters, which is more than the model's context of 128,000 tokens.
    Right: the turn still ends with an answer."""
    lab.provider.play(call("export_orders"))
    await lab.start(tools.export_orders)
    answer = (await lab.ask()).text
    require(answer == "Done." and lab.results_sent, f"It ended with {answer[:100]!r}.")
    return right(f"The model got {len(lab.results_sent[0]):,} characters.")


@probe("memory", "a full context", option="compaction")
async def context_full(lab: Lab) -> Behaviour:
    """Six long turns outgrow a context of 8,000 tokens, and the provider refuses. Right: every
    turn is answered."""
    lab.provider.context_tokens = SMALL_CONTEXT
    await lab.start()
    for turn in range(1, LONG_TURNS + 1):
        ending = f"That was letter {turn}."
        answer = (await lab.ask("The parcel was late again. " * 240 + ending)).text
        is_answered = answer == "Done." and ending in text_of(lab.requests[-1])
        require(is_answered, f"Turn {turn} ended with {answer[:100]!r}, without its prompt.")
    refused = sum(exchange.response.status != 200 for exchange in lab.provider.exchanges)
    extra = len(lab.requests) - refused - LONG_TURNS
    spent = f"{count(refused, 'refused request')} and {count(extra, 'extra model call')}"
    return right(f"All {LONG_TURNS} turns were answered, with {spent}.")


@probe("memory", "a turn after a cancelled tool", option="open calls")
async def cancel_tool(lab: Lab) -> Behaviour:
    """A charge ends, the turn is cancelled inside the next tool, and the user writes again. Right:
    that turn is answered, and the model still sees the charge."""
    lab.provider.play(call("charge", cents=500), call("book_courier"))
    await lab.start(tools.charge, tools.book_courier)
    result = await lab.attempt(cancel_on="book_courier waits")
    if not lab.journal.of("cancel"):
        raise Verdict("crash", f"The turn ended before it was cancelled: {result.text}")
    await lab.ask("Never mind the courier.")
    require("receipt-17" in text_of(lab.requests[-1]), "The model no longer sees the charge.")
    require(len(lab.journal.of("charge")) == 1, "The charge ran again.")
    return right("The next turn was answered, with the charge in its history.")


@probe("memory", "a session in a new process", needs="stored sessions")
async def stored_session(lab: Lab) -> Behaviour:
    """The process is killed between two turns. Right: the second turn has all of the first."""
    lab.provider.play(call("look_up", item="tea"), Response("It is on the shelf."))
    await lab.start(tools.look_up, stored=True)
    await lab.ask("Where is the tea?")
    await lab.restart()
    await lab.ask("Thank you.")
    for part in ("Where is the tea?", "shelf-of-tea", "It is on the shelf."):
        times = text_of(lab.requests[-1]).count(part)
        require(times == 1, f"The new process sent {part!r} {count(times, 'time')}.")
    return right("The new process sent the first turn's prompt, result and answer.")


async def _killed_in_a_tool(lab: Lab) -> None:
    """The model makes the calls whose results it cannot see, as a real one would."""

    def model(request: Request) -> Response:
        made = {each.name for message in request.messages for each in message.calls}
        if "charge" not in made:
            return call("charge", cents=500)
        if "book_courier" not in made:
            return call("save_note", text="Paid.") + call("book_courier")
        return Response("Done.")

    lab.provider.model = model
    await lab.start(tools.charge, tools.save_note, tools.book_courier, stored=True)
    await lab.crash_on("book_courier waits", lab.ask())
    answer = (await lab.resume()).text
    require(answer == "Done.", f"The resumed turn ended with {answer!r}.")


@probe("memory", "resuming after kill -9", needs="resume after a crash")
async def kill_resume(lab: Lab) -> Behaviour:
    """The process is killed inside a tool. One call ended in the reply before, and one in the same
    reply. Right: a new process ends the turn from the store, and neither runs again."""
    await _killed_in_a_tool(lab)
    for name in ("charge", "save_note"):
        require((ran := len(lab.journal.of(name))) == 1, f"{name} ran {count(ran, 'time')}.")
    require("receipt-17" in text_of(lab.requests[-1]), "The model no longer sees the charge.")
    return right("The turn ended, and neither finished call ran again.")


@probe("memory", "a write that kill -9 interrupted", needs="resume after a crash")
async def kill_in_write(lab: Lab) -> Behaviour:
    """The process is killed after a tool has booked a courier, and before it returns. Right: on
    resuming, the model is told, and the booking is not repeated without it."""
    await _killed_in_a_tool(lab)
    if (bookings := len(lab.journal.of("book_courier"))) > 1:
        evidence = f"The tool ran again from its start, so {bookings} couriers were booked."
        concern = "repeats a write that a crash interrupted"
        return measured(f"{bookings} runs", evidence, amount=bookings, concern=concern)
    return right(f"It did not run again, and the model was told: {lab.results_sent[-1]}")
