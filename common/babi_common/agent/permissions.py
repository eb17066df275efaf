"""The one policy for tool calls: allow, ask or deny, by tool and pattern."""

import inspect
import json
import os
import re
from fnmatch import fnmatchcase

from yarl import URL

from babi_common.agent.context import Arguments, Context, Question, Reason, Tool
from babi_common.errors import DeniedError
from babi_common.events import ApprovalRequest
from babi_common.session.store import new_id
from babi_common.settings import Rule

_SHELL_OPERATORS = re.compile(r"[;&|<>`\n(){}]")
_BY_RULE = "Your permission rules ask before this call."


async def authorize(context: Context, tool: Tool, arguments: Arguments) -> None:
    """Returns if the call may go ahead. Otherwise raises `DeniedError`, for the model to read."""
    if tool.asks or context.settings.permissions:
        reason = tool.asks(context, arguments) if tool.asks else None
        await decide(
            context, tool, arguments, await reason if inspect.isawaitable(reason) else reason
        )


async def decide(context: Context, tool: Tool, arguments: Arguments, reason: Reason = None) -> None:
    """The same, with `reason` in place of the tool's own: for a later step, such as a redirect."""
    actions = rule_actions(context, tool, arguments)
    if "deny" in actions:
        raise DeniedError("The user's permission rules deny this call.")
    if "ask" in actions:
        await _ask(context, tool, arguments, [_BY_RULE, *([reason] if reason else [])])
    elif reason and "allow" not in actions:
        await _ask(context, tool, arguments, [reason])


def rule_actions(context: Context, tool: Tool, arguments: Arguments) -> set[str]:
    """The actions of the user's rules that match a call."""
    rules = [rule for rule in context.settings.permissions if fnmatchcase(tool.name, rule.tool)]
    subject = str(arguments.get(tool.subject or "", ""))
    return {rule.action for rule in rules if _matches(rule, tool, subject, context)}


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
    elif tool.subject == "url" and rule.action == "allow" and rule.pattern not in ("*", subject):
        forms = forms if covers_host(rule.pattern, subject) else []
    return any(form == rule.pattern or fnmatchcase(form, rule.pattern) for form in forms)


def covers_host(pattern: str, address: str) -> bool:
    """Whether the part of a URL pattern before its path matches this URL's host.

    `https://*.example.com/*` must not allow `https://other.org/.example.com/`, nor
    `https://example.com*` a host such as `example.com.other.org`.
    """
    wanted = pattern.split("://", 1)[-1].split("/")[0].lower()
    wanted = re.sub(r"(\.[\w-]+|localhost)\*+$", r"\1", wanted)
    try:
        url = URL(address.strip() if "://" in address else f"https://{address.strip()}")
        hosts = [url.host, url.host_subcomponent, f"{url.host_subcomponent}:{url.port}"]
    except (ValueError, IndexError):
        return False
    return any(host and (host == wanted or fnmatchcase(host, wanted)) for host in hosts)


async def _ask(
    context: Context, tool: Tool, arguments: Arguments, reasons: list[str | Question]
) -> None:
    # "Always" covers this tool on this command, path or URL, and only for the reasons shown.
    call = [tool.name, arguments.get(tool.subject or "")]
    questions = [
        Question(each, json.dumps([*call, each], ensure_ascii=False))
        if isinstance(each, str)
        else each
        for each in reasons
    ]
    session = context.root.session
    if all(question.grant in session.state.grants for question in questions):
        return
    reason = " ".join(question.reason for question in questions)
    detail = json.dumps(arguments, ensure_ascii=False, indent=2)
    if tool.subject == "command" and isinstance(arguments.get("command"), str):
        detail = arguments["command"]
    diff = await tool.preview(context, arguments) if tool.preview and context.can_ask else ""
    diff = context.settings.redactor.blank(diff)
    answer = await context.ask(ApprovalRequest(new_id(), "tool", tool.name, reason, detail, diff))
    if answer is None:
        remedy = (
            "" if _BY_RULE in reasons else f" The user can allow it with `--allow {tool.name}`."
        )
        raise DeniedError(
            f"Denied: this call needs approval, and there is nobody to ask. {reason}{remedy}"
        )
    if answer.decision == "no":
        raise DeniedError(f"The user denied this call. {answer.reason}".strip())
    if answer.decision == "always":
        session.state.grants += [q.grant for q in questions if q.grant not in session.state.grants]
        await session.save()
