"""The todo list, and plan mode, which ends when the user approves a plan."""

import re
from typing import Annotated

from msgspec import Meta

from babi_common.agent.context import Context
from babi_common.errors import DeniedError, ToolError
from babi_common.events import ApprovalRequest, Todo, Todos
from babi_common.session.store import new_id
from babi_common.tools.definition import tool

MAX_TODOS = 200

PLAN_MODE = "# Plan mode\n\nYou can look but change nothing: the workspace is read-only."
SUBMIT_A_PLAN = "Explore, then call submit_plan. Work begins once the user approves."
ANSWER_WITH_A_PLAN = "Answer with what you found and what you would do."

_MARKER = re.compile(r"(?:[-*+•]\s|\d+(?:[.)](?!\d)|[、．）]))\s*(?:\[([ xX])\]\s*)?")


async def setup(context: Context) -> str:
    context.add_tools(todo_write)
    if context.read_only:
        can_submit = context.parent is None and context.offers(submit_plan)
        context.mode_note = f"{PLAN_MODE} {SUBMIT_A_PLAN if can_submit else ANSWER_WITH_A_PLAN}"
        if context.parent is None:
            context.add_tools(submit_plan)
    return ""


@tool()
async def todo_write(context: Context, todos: list[Todo]) -> str:
    """Replace your todo list. For work of several steps; update it as each starts and ends."""
    if len(todos) > MAX_TODOS or not all(todo.content.strip() for todo in todos):
        raise ToolError(f"Give at most {MAX_TODOS} todos, none of them empty.")
    _set_todos(context, todos)
    return f"{sum(todo.status == 'completed' for todo in todos)} of {len(todos)} done."


@tool(in_plan_mode=True)
async def submit_plan(
    context: Context,
    steps: Annotated[list[str], Meta(max_length=MAX_TODOS)],
    summary: Annotated[str, "What you found and your approach, in a few sentences"] = "",
) -> str:
    """Ask the user to approve your plan."""
    if not context.session.state.planning:
        raise ToolError("A plan is already approved.")
    todos = [Todo(text) for step in steps if (text := _bare(step))]
    if not todos:
        raise ToolError("A plan needs at least one step.")
    plan = f"{_bare(summary)}\n\n{_numbered(todos)}".strip()
    answer = await context.ask(
        ApprovalRequest(new_id(), "plan", "submit_plan", "Carry out this plan?", plan)
    )
    if answer is None:
        return f"Nobody is here to approve it. Stop, and give the plan as your answer:\n\n{plan}"
    if answer.decision == "no":
        advice = "Revise it and submit again." if answer.reason else "Ask them what to change."
        raise DeniedError(f"The user rejected the plan. {advice}\n{answer.reason}".strip())

    news = "The user approved the plan."
    if answer.edited is not None and answer.edited.strip() != plan:
        if not (todos := plan_steps(answer.edited)):
            raise DeniedError("The user emptied the plan. Ask them what to change.")
        plan = answer.edited.strip()
        news = f"The user approved the plan as they rewrote it:\n\n{plan}"
    context.session.state.plan = f"{plan}\n\n{answer.reason}".strip()
    context.session.state.planning, context.mode_note = False, ""
    del context.tools["submit_plan"]
    _set_todos(context, todos)
    return (
        f"{news}\n\nPlan mode is over. The steps are now your todo list: carry them out, and keep "
        f"it current with todo_write. {answer.reason}"
    ).strip()


def plan_steps(plan: str) -> list[Todo]:
    """The steps of a plan as a person rewrote it: each line from the first list item on.

    A line indented under a step belongs to it. With no list, every line is a step.
    """
    lines = plan.removeprefix("\ufeff").expandtabs(4).splitlines()
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    first = next((n for n, line in enumerate(lines) if _MARKER.match(line.lstrip())), 0)
    steps: list[tuple[list[str], bool]] = []
    for line in lines[first:]:
        # One space more is how ` 9.` lines up with `10.`, not nesting.
        if steps and _indent(line) > _indent(lines[first]) + 1:
            steps[-1][0].append(line.strip())
        else:
            marker = _MARKER.match(line.lstrip())
            steps.append(([_bare(line)], bool(marker and marker[1] in ("x", "X"))))
    return [
        Todo(text, "completed" if ticked else "pending")
        for parts, ticked in steps
        if (text := " ".join(parts).strip())
    ]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _bare(step: str) -> str:
    """On one line, without a list marker."""
    text = " ".join(step.split())
    return text[marker.end() :] if (marker := _MARKER.match(text)) else text


def _numbered(todos: list[Todo]) -> str:
    return "\n".join(f"{number}. {todo.content}" for number, todo in enumerate(todos, 1))


def _set_todos(context: Context, todos: list[Todo]) -> None:
    context.session.state.todos = todos
    context.emit(Todos(todos))
