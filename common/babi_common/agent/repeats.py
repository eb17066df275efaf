"""Notices a model that keeps making a call that fails, with nothing changed in between."""

import re
from dataclasses import dataclass

import msgspec

from babi_common.agent.context import Arguments, Tool, ToolOutput
from babi_common.errors import BabiError
from babi_common.text import shortened

WARN_AT = 3
STOP_AT = 5
"""Failures with the same output. A poll's output changes, so it gets twice as many."""


@dataclass
class _Failures:
    total: int = 0
    alike: int = 0
    """How many of the latest had this output."""
    output: str = ""
    reply: int = -1

    def reach(self, limit: int) -> bool:
        return self.alike >= limit or self.total >= 2 * limit


class Repeats:
    def __init__(self) -> None:
        self._failing: dict[int, _Failures] = {}
        self._changes: set[int] = set()
        self._reply = 0
        self._stop = ""

    def next_reply(self) -> None:
        """A call that fails twice in one reply counts once: the model has not seen it fail."""
        self._reply += 1

    def record(self, name: str, tool: Tool | None, arguments: Arguments, output: ToolOutput) -> str:
        """Returns a warning to add to the result, or nothing."""
        failed = output.state != "success"
        if tool and tool.edits and not failed:
            self._forget()
        if tool and (tool.edits or tool.read_only) and not (failed or self._failing):
            return ""
        key = hash((name, msgspec.json.encode(arguments, order="sorted", enc_hook=str)))
        # A new command may have changed anything, even if it failed.
        may_change = tool and not (tool.read_only or tool.edits) and output.state != "denied"
        if may_change and key not in self._changes:
            self._changes.add(key)
            self._forget()
        if not failed:
            self._failing.pop(key, None)
            return ""
        failures = self._failing.setdefault(key, _Failures())
        if failures.reply != self._reply:
            text = re.sub(r"\d+", "", output.text)  # Without times and process ids.
            failures.alike = failures.alike + 1 if text == failures.output else 1
            failures.total, failures.output, failures.reply = failures.total + 1, text, self._reply
        times = f"failed {failures.total} times with nothing changed in between"
        if failures.reach(STOP_AT):
            cause = shortened(output.text.partition("\n")[0].removeprefix("Error: "), 200)
            self._stop = f"Stopped: the same call of {name} {times}. It said: {cause}"
        if not failures.reach(WARN_AT):
            return ""
        return (
            f"\n[Warning: this same call has {times}. Do not repeat it, or the turn will be "
            "stopped. Try another way, or tell the user what is in the way.]"
        )

    def check(self) -> None:
        """Raises if the turn must stop."""
        if self._stop:
            raise BabiError(self._stop, code="repeated_failure")

    def _forget(self) -> None:
        self._failing.clear()
        self._stop = ""
