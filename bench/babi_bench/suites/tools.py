"""Keeps a check from naming a tool that does not exist, which would always hold or never."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from babi_bench.suites.calls import tool_name
from babi_bench.suites.rows.reading import as_value
from babi_bench.suites.task import Task
from babi_bench.suites.workspace import given_files
from babi_common.errors import InputError, did_you_mean

BUILT_IN_TOOLS = """
    read_file write_file edit_file glob_files code_search shell_command fetch_url http_request
    web_search github_api_request github_pinned_repos generate_image list_skills use_skill
    todo_write submit_plan update_memory delegate
""".split()  # noqa: SIM905


def tools_offered(tools: Iterable[Any], *, is_babi: bool) -> list[str]:
    """The names of an agent's tools, from its requests. Babi has more than it offers in a task."""
    names = set(BUILT_IN_TOOLS if is_babi else ())
    for tool in tools:
        match tool:
            case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
                names.add(name)
    return sorted(names)


def unknown_tool(check: dict[str, Any], known: Collection[str]) -> str:
    """What is wrong with the tools that a check names, or nothing."""
    for name in [
        tool_name(check.get("tool_called")),
        tool_name(check.get("tool_not_called")),
        *check.get("tool_order", ()),
    ]:
        if name and name not in known:
            hint = did_you_mean(name, known) or f" It has: {', '.join(known) or 'none'}."
            return f"A check names the tool `{name}`, which the agent does not have.{hint}"
    return ""


def parameters_offered(tools: Iterable[Any]) -> dict[str, list[str]]:
    """Those of each tool that names all of its own."""
    found: dict[str, list[str]] = {}
    for tool in tools:
        match tool:
            case {"function": {"name": str(name), "parameters": {"properties": dict()} as schema}}:
                if schema["properties"] and not schema.get("additionalProperties"):
                    found[name] = sorted({*found.get(name, ()), *schema["properties"]})
    return found


def unknown_argument(check: dict[str, Any], parameters: dict[str, list[str]]) -> str:
    """What is wrong with the arguments that a check names, or nothing."""
    wanted = check.get("tool_called") or check.get("tool_not_called")
    if isinstance(wanted, dict) and (known := parameters.get(wanted["name"])):
        arguments = as_value(wanted.get("arguments"))
        for name, value in arguments.items() if isinstance(arguments, dict) else ():
            if value is not None and name not in known:
                hint = did_you_mean(name, known) or f" It has: {', '.join(known)}."
                return f"A check names the argument `{name}`, which `{wanted['name']}` lacks.{hint}"
    return ""


def refuse_unknown_tools(tasks: Iterable[Task]) -> None:
    """For a run of Babi's own agent, whose only other tools are those of a task's skills."""
    for task in tasks:
        for check in task.checks:
            if (cause := unknown_tool(check, BUILT_IN_TOOLS)) and not _has_skills(task):
                raise InputError(f"The task `{task.name}` cannot be judged. {cause}")


def _has_skills(task: Task) -> bool:
    return any("skills" in Path(name).parts for name in given_files(task, "."))
