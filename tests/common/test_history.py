"""Properties of the window that a model sees."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from babi_common.messages import Call, Message
from babi_common.provider.codec import pairing_fault
from babi_common.provider.failures import TransientError
from babi_common.session.history import History, estimate_tokens
from babi_common.session.store import Session

texts = st.builds(str.__mul__, st.sampled_from("x字"), st.sampled_from([1, 300, 3000, 40_000]))
# A user's text, or the results of one reply's calls: with none, the reply is an answer.
steps = st.lists(texts | st.lists(texts, max_size=3), max_size=12)


def session_of(steps):
    messages = []
    for step in steps:
        at = len(messages)
        if isinstance(step, str):
            messages.append(Message("user", f"<{at}>{step}"))
            continue
        calls = tuple(Call(f"c{at}-{n}", "t", "{}") for n in range(len(step)))
        messages.append(Message("assistant", f"<{at}>", calls=calls))
        for call, text in zip(reversed(calls), step, strict=True):
            messages.append(Message("tool", f"<{len(messages)}>{text}", call_id=call.id))
    return Session("s", None, messages=messages)


@given(steps, steps, st.integers(500, 50_000), st.sets(st.integers(0, 20)))
def test_whatever_the_transcript_and_budget(before, after, budget, failing):
    request_position = len(session_of(before).messages)
    session = session_of([*before, "The request.", *after])
    read, tries = [], iter(range(1000))

    async def summarize(earlier, conversation):
        if next(tries) in failing:
            raise TransientError("Busy")
        assert estimate_tokens(conversation) < budget * 1.1
        read.append(conversation)
        return "GIST"

    async def shrink_to_the_end():
        history = History(session, budget, summarize, request_position)
        for _ in range(100):
            try:
                view = await history.messages()
            except TransientError:
                continue
            assert pairing_fault(view) is None
            assert view[0].role == "user" or not session.state.window.start
            assert view.count(session.messages[request_position]) == 1
            summarised, shown = "".join(read), "".join(message.content for message in view)
            for at in range(len(session.messages)):
                assert summarised.count(f"<{at}>") == 1 or f"<{at}>" in shown
            if not history.shrink():
                return
        raise AssertionError("It never gave up")

    asyncio.run(shrink_to_the_end())


async def test_a_result_that_fits_is_whole_though_earlier_ones_were_clipped():
    session = session_of(["The request.", ["x" * 3000] * 40])
    history = History(session, 12_000, None, 0)
    assert len((await history.messages())[-1].content) < 1000
    session.messages += session_of([["y" * 2000]]).messages
    assert (await history.messages())[-1] is session.messages[-1]
