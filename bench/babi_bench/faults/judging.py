"""Decides how a contestant took a quirk."""

from babi_bench.faults.quirk import Quirk, Verdict
from babi_bench.runs.records import ToolUse
from babi_common.events import Error, Outcome

IDLE_TIMEOUT = 1.0
"""For Babi's backends in the fault suite, so that a stall is over well before a hang is called."""


def judge(quirk: Quirk, outcome: Outcome | None, tools: list[ToolUse]) -> tuple[Verdict, str]:
    """The verdict and its reason. `outcome` is None when the turn never ended."""
    if outcome is None:
        return "hang", "the turn did not end"
    expect = quirk.expect
    ran = [(use.name, use.arguments) for use in tools if use.state == "success"]
    wanted = [(call.name, call.arguments) for call in expect.tool_calls]
    if unwanted := [call for call in ran if ran.count(call) > wanted.count(call)]:
        name, arguments = unwanted[0]
        return "silently wrong", f"it ran {name} with {arguments}"
    if isinstance(outcome, Error):
        return ("right", "") if expect.outcome == "error" else ("crash", outcome.message)
    if expect.outcome == "error":
        return "silently wrong", f"it passed off {outcome.text!r} as a whole answer"
    if _writes(ran) != _writes(wanted) or len(ran) != len(wanted):
        return "silently wrong", f"it ran {len(ran)} of {len(wanted)} calls, or out of order"
    if expect.text is not None and outcome.text != expect.text:
        return "silently wrong", f"it answered {outcome.text!r}"
    for name, count in expect.usage.items():
        if (counted := getattr(outcome.usage, name)) != count:
            return "silently wrong", f"it counted {counted} {name}, not {count}"
    return "right", ""


def _writes(calls: list[tuple[str, dict[str, object]]]) -> list[object]:
    """Reads overlap, so only their places count, not their order among themselves."""
    return [call if call[0] != "read_file" else None for call in calls]
