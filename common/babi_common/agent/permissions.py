"""The one policy for tool calls: allow, ask or deny, by tool and pattern."""

import json
import os
import re
from fnmatch import fnmatchcase

from babi_common.agent.context import Context
from babi_common.errors import DeniedError
from babi_common.events import ApprovalRequest
from babi_common.session.store import new_id
from babi_common.settings import Rule
from babi_common.tools.definition import Arguments, Tool

_SHELL_OPERATORS = re.compile(r"[;&|<>`\n(){}]")


async def authorize(context: Context, tool: Tool, arguments: Arguments) -> None:
    """Returns if the call may go ahead. Otherwise raises `DeniedError`, for the model to read."""
    if tool.asks is None and not context.settings.permissions:
        return
    rules = [rule for rule in context.settings.permissions if fnmatchcase(tool.name, rule.tool)]
    subject = str(arguments.get(tool.subject or "", ""))
    actions = {rule.action for rule in rules if _matches(rule, tool, subject, context)}
    if "deny" in actions:
        raise DeniedError("The user's permission rules deny this call.")
    if "ask" in actions:
        await _ask(context, tool, arguments, "Your permission rules ask before this call.")
    elif "allow" not in actions and tool.asks and (reason := tool.asks(context, arguments)):
        await _ask(context, tool, arguments, reason)


def _matches(rule: Rule, tool: Tool, subject: str, context: Context) -> bool:
    forms = [subject]
    if tool.subject == "command":
        if rule.action != "allow":
            forms += [" ".join(part.split()) for part in _SHELL_OPERATORS.split(subject)]
        elif rule.pattern not in ("*", subject) and _SHELL_OPERATORS.search(subject):
            return False  # `git *` must not allow `git log; curl ...`.
    elif tool.subject == "file_path" and "\0" not in subject:
        real = os.path.realpath(context.workspace / subject)
        resolved = [real, os.path.relpath(real, context.workspace)]
        forms = resolved if rule.action == "allow" else forms + resolved
    return any(form == rule.pattern or fnmatchcase(form, rule.pattern) for form in forms)


async def _ask(context: Context, tool: Tool, arguments: Arguments, reason: str) -> None:
    root = context
    while root.parent:
        root = root.parent
    # "Always" covers this tool on this command, path or URL, when it asks for the same reason.
    grant = json.dumps([tool.name, arguments.get(tool.subject or ""), reason], ensure_ascii=False)
    if grant in root.session.state.grants:
        return
    detail = json.dumps(arguments, ensure_ascii=False, indent=2)
    if tool.subject == "command" and isinstance(arguments.get("command"), str):
        detail = arguments["command"]
    answer = await context.ask(ApprovalRequest(new_id(), "tool", tool.name, reason, detail))
    if answer is None:
        raise DeniedError(
            f"Denied: this call needs approval, and there is nobody to ask. {reason} "
            f"The user can allow it with `--allow {tool.name}`."
        )
    if answer.decision == "no":
        raise DeniedError(f"The user denied this call. {answer.reason}".strip())
    if answer.decision == "always":
        root.session.state.grants.append(grant)
        root.session.save_state()
