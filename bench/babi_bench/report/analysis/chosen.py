"""The differences that the user chose, and which changes in a request follow from them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from babi_bench.contestants.kinds import abilities
from babi_bench.report.analysis.edits import ABSENT, Edit, tool_name
from babi_bench.runs.records import Contestant
from babi_bench.suites.tools import BUILT_IN_TOOLS
from babi_common.provider.codec import Request
from babi_common.settings import marked

# The fields of a request that a setting can change, under any protocol's names.
_FIELDS = {
    "model": "model",
    "temperature": "temperature",
    "max_tokens": "max_tokens|max_completion_tokens",
    "thinking": "enable_thinking|thinking|reasoning_effort",
    "reasoning_effort": "reasoning_effort|thinking",
    "search": "enable_search",
    "parallel_tool_calls": "parallel_tool_calls",
    "prompt_cache": "prompt_cache_key|.*cache_control",
    "protocol": r"store|include|stream\w*|max_tokens|prompt_cache_key|result_format"
    r"|incremental_output|parallel_tool_calls|tools.*\.strict",
}
_TOOL = re.compile(r"tools\[([^]]*)\]")
_SYSTEM = ("messages[system]", "messages[developer]")


def description(contestant: Contestant) -> dict[str, Any]:
    """All that the user can choose, under the names of a contestants file."""
    settings, can = contestant.settings, abilities(contestant)
    unused = ["backend", "role", "base_url"]
    unused += [] if can.has_babi_tools else marked("tools")
    unused += [] if can.has_babi_recovery else marked("recovery")
    kind = "backend" if can.has_babi_tools else contestant.kind
    return {
        kind: f"{contestant.code}:stock" if contestant.kind == "stock" else contestant.code,
        "system_prompt": contestant.agent.role.prompt,
        "provider": contestant.provider,
        **({"python": contestant.python} if can.is_users_code else {}),
        "packages": contestant.requirements,
        "env": contestant.env,
        "skills": contestant.skills,
    } | {name: value for name, value in settings.items() if name not in unused}


def differences(contestants: list[Contestant]) -> dict[str, dict[str, Any]]:
    """For each contestant, its own value of all that is not the same for every one that has it."""
    described = {each.name: description(each) for each in contestants}

    def varies(name: str) -> bool:
        values = [own[name] for own in described.values() if name in own]
        is_code = name in ("backend", "agent", "command") and len(values) < len(described)
        return is_code or any(value != values[0] for value in values)

    return {who: {n: v for n, v in own.items() if varies(n)} for who, own in described.items()}


class Choices:
    """Between two contestants, or one in two runs."""

    def __init__(self, a: Contestant, b: Contestant, *, across_runs: bool) -> None:
        """Across runs, an agent's changed code is what the gate is there to judge."""
        old, new = description(a), description(b)
        names = {name for name in old | new if (old.get(name) or None) != (new.get(name) or None)}
        names |= {name for name in _FIELDS if old.get(name) != new.get(name)}
        if "provider" in names and abilities(a).has_babi_recovery:  # It speaks as each one does.
            names.add("protocol")
        fields = [_FIELDS[name] for name in names & _FIELDS.keys()]
        extras = a.agent.extra_body, b.agent.extra_body
        fields += [
            re.escape(k) for k in extras[0] | extras[1] if extras[0].get(k) != extras[1].get(k)
        ]
        self._fields = re.compile(rf"({'|'.join(fields)})([.\[].*)?") if fields else None
        self._prompts = [c.agent.role.prompt for c in (a, b) if "system_prompt" in names]
        is_own = not (abilities(a).has_babi_tools and abilities(b).has_babi_tools)
        has_other_code = bool(names & {"backend", "agent", "command", "env"}) and not across_runs
        self._any_content = "hooks" in names or (is_own and has_other_code)
        self._added_tools = bool(names & {"tools", "mcp_servers", "skills"})
        self._skills = "skills" in names
        self._system = self._any_content or self._skills or "mcp_servers" in names
        self._history = bool(names & {"history", "context_tokens", "hooks"})

    def explains(self, edit: Edit) -> bool:
        if self._fields and self._fields.fullmatch(edit.path):
            return True
        if tool := _TOOL.fullmatch(edit.path):
            return self._has_chosen(tool[1])
        if edit.place.startswith(_SYSTEM):
            sides = (side if side is not ABSENT else "" for side in (edit.old, edit.new))
            old, new = map(self._without_prompts, sides)
            return self._system or bool(self._prompts and old == new)
        if edit.place.startswith("messages"):
            return self._history
        return self._any_content and edit.place == "tools[].function.description"

    def shared_part(self, request: Request) -> Request:
        """Without what the other was never meant to send, so that its absence is no loss."""
        messages = [
            msgspec.structs.replace(
                m, content="" if self._system else self._without_prompts(m.content)
            )
            if m.role == "system"
            else m
            for m in request.messages
            if m.role == "system" or not self._history
        ]
        tools = [tool for tool in request.tools if not self._has_chosen(tool_name(tool))]
        return replace(request, messages=messages, tools=tools)

    def _has_chosen(self, tool: str) -> bool:
        if tool in BUILT_IN_TOOLS:
            return self._any_content or (self._skills and "skill" in tool)
        return self._any_content or self._added_tools

    def _without_prompts(self, value: Any) -> str:
        text = "".join(_texts(value))
        for prompt in sorted(self._prompts, key=len, reverse=True):
            text = "".join(text.rsplit(prompt, 1)) if prompt else text
        return "".join(text.split())


def _texts(value: Any) -> Iterator[str]:
    """Of a message, or of its content."""
    if isinstance(value, dict):
        yield from _texts(value.get("content") or value.get("text"))
    elif isinstance(value, list):
        for part in value:
            yield from _texts(part)
    elif isinstance(value, str):
        yield value
