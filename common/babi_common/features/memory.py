"""What the agent remembers of a workspace: in its prompt, and the tool that changes it."""

from typing import Annotated

from babi_common.agent.context import Context
from babi_common.errors import InputError, ToolError
from babi_common.events import Notice
from babi_common.tools.definition import tool

MAX_IN_PROMPT = 12_000


async def setup(context: Context) -> str:
    context.add_tools(update_memory)
    try:
        text = (await context.memory.read(context.settings)).strip()
    except InputError as error:
        context.emit(Notice(f"The memory is not used. {error.message}"))
        return ""
    if len(text) > MAX_IN_PROMPT:
        advice = "Shorten it with `babi memory edit`."
        context.emit(Notice(f"The model sees {MAX_IN_PROMPT:,} characters of memory. {advice}"))
        text = f"{text[:MAX_IN_PROMPT]}\n[Cut here.]"
    return f"# Memory\n\nYour notes from earlier work here:\n\n{text}" if text else ""


@tool(source="model")
async def update_memory(
    context: Context,
    text: str,
    old_text: Annotated[str, "A part of the memory to replace; with empty text, to forget"] = "",
) -> str:
    """Save a lasting fact about this project or user for later sessions. No secrets."""
    text = context.settings.redactor.redact(text).strip()

    def change(memory: str) -> str:
        before = memory.strip()
        after = _replaced(before, old_text.strip(), text) if old_text else _added(before, text)
        if len(after) > max(MAX_IN_PROMPT, len(before)):
            raise ToolError(
                f"Not saved: the memory would pass {MAX_IN_PROMPT:,} characters. "
                "Shorten or forget old notes first, with old_text."
            )
        return f"{after}\n" if after else ""

    try:
        saved = await context.memory.update(context.settings, change)
    except InputError as error:
        raise ToolError(error.message) from None
    return f"Saved. The memory holds {len(saved.strip()):,} of {MAX_IN_PROMPT:,} characters."


def _added(memory: str, text: str) -> str:
    if not text:
        raise ToolError("Give the text to save.")
    note = text if text.startswith(("- ", "* ", "#")) else f"- {text}"
    return memory if f"\n{note}\n" in f"\n{memory}\n" else f"{memory}\n{note}".strip()


def _replaced(memory: str, old_text: str, text: str) -> str:
    if (count := memory.count(old_text)) != 1:
        now = memory[:MAX_IN_PROMPT] or "(empty)"
        raise ToolError(f"old_text must occur once, not {count} times. The memory is:\n{now}")
    before, _, after = memory.partition(old_text)
    start = before.rfind("\n") + 1
    if before[start:].strip() in ("", "-", "*"):
        if not text and after[:1] in ("", "\n"):
            before, after = before[:start], after[1:]  # Remove the bullet too.
        elif text.startswith(("- ", "* ")):
            before = before[:start]
    return f"{before}{text}{after}".strip()
