"""Every case of the fault suite, which each backend must get right."""

import pytest

from babi_bench.model.translation import has_counterpart
from babi_bench.suites.faults import IDLE_TIMEOUT, load_quirks
from babi_common.events import Done, Retry, Step, Token
from tests.support.quirks import serving, verdict_on


def standing_text(events):
    """The last reply's text, as a display that obeys `retry` shows it."""
    replies, pieces = [], []
    for event in events:
        if isinstance(event, Token):
            pieces.append(event.text)
        elif isinstance(event, Step | Retry):
            replies += ["".join(pieces)] if isinstance(event, Step) else []
            pieces = []
    return replies[-1]


@pytest.mark.protocols("chat")
@pytest.mark.parametrize("task", load_quirks(), ids=lambda task: task.name)
async def test_quirk(agent, workspace, task):
    async with serving(task, workspace) as url:
        changes = {"base_url": url, "idle_timeout": IDLE_TIMEOUT}
        events = await agent.turn(task.prompts[0], settings=changes)
    assert verdict_on(task, events) == ("right", "")
    if isinstance(events.outcome, Done):
        assert standing_text(events) == events.outcome.text
    else:
        assert events.outcome.code != "internal"


@pytest.mark.protocols("chat")
@pytest.mark.parametrize(
    ("task", "other"),
    [
        pytest.param(task, other, id=f"{task.name}-{other}")
        for task in load_quirks()
        for other in ("responses", "anthropic", "dashscope")
        if has_counterpart(task.quirk, other, streamed=True)
    ],
)
async def test_quirk_in_another_protocol(native_agent, workspace, task, other):
    async with serving(task, workspace) as url:
        changes = {"base_url": url, "protocol": other, "idle_timeout": IDLE_TIMEOUT}
        events = await native_agent.turn(task.prompts[0], settings=changes)
    assert verdict_on(task, events) == ("right", "")
