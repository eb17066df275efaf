"""Finds tool calls that a model wrote as text, because its server did not parse them.

A call runs only if it is the whole reply. One with words around it may be a quotation, so the
model is asked again.
"""

import json
import re
from collections.abc import Container, Iterator
from typing import Any

from babi_common.messages import Call, Message
from babi_common.provider.calls import CallAssembler
from babi_common.provider.codec import Body, Request
from babi_common.provider.failures import MalformedCallError
from babi_common.provider.markup import in_quotation

_PREFIX = r"(?:[｜|‖]+DSML[｜|‖]+ ?|\w{1,20}:)?"  # DeepSeek's, or a namespace such as `minimax:`.
_NAME = r"(?P<name>[\w.:-]{1,100})"
_WRAPPER = (
    rf"</?{_PREFIX}(?:tool_?calls?|function_?calls?|tool_use|tools|TOOLCALL)>"
    r"|<[｜|]?(?:tool[_▁]calls?[\w▁]*|python_tag|(?:START|END)_ACTION|call|eom_id|eot_id)[｜|]?>"
    r"|\[TOOL_CALLS]|\[(?:END_)?TOOL_REQUEST]|functools(?=\[)"
)
_ELEMENT = rf"<{_PREFIX}(?:function|invoke)(?:=|\s+name=)[\"']?{_NAME}[\"']?\s*>"
_HARMONY = r"(?:<\|start\|>assistant)?(?:<\|channel\|>\w+)? ?to=functions\."
_MARKER = re.compile(rf"{_WRAPPER}|{_ELEMENT}|{_HARMONY}|<call:|<[｜|‖]+DSML|```tool_(?:code|call)")
_SPACE = re.compile(rf"(?:\s|;|</function>|{_WRAPPER})*")
_ELEMENT_START = re.compile(rf"{_ELEMENT}|(?P<bare>[\w.-]{{1,100}})(?=\s*<(?:arg_key|/tool_call)>)")
_ELEMENT_END = re.compile(rf"\s*</{_PREFIX}(?:function|invoke|tool_call)>")
_PARAMETER = re.compile(
    rf"\s*(?:<{_PREFIX}param(?:eter)?(?:=|\s+name=)[\"']?(?P<key>[\w.-]+)[^<>]*>"
    r"|<arg_key>(?P<glm_key>[\w.-]+)</arg_key>\s*<arg_value>)"
)
_PARAMETER_END = re.compile(rf"</(?:{_PREFIX}param(?:eter)?|arg_value)>")
_BEFORE_JSON = re.compile(
    rf"(?:{_HARMONY}|<function=|function<｜tool▁sep｜>)?{_NAME}>?\s*"
    r"(?:\[ARGS]|<\|tool_call_argument_begin\|>|<｜tool▁sep｜>|[^{}\n]{0,60}<\|message\|>)?\s*(?=\{)"
)
_UNMARKED = re.compile(
    r'^\{\s*"name":\s*"([\w-]+)",\s*"(?:arguments|parameters)":'  # Llama's, after some words
    r"|^<([\w-]+)>\s*<\w+>"  # Cline's, which coding models are trained on
    r"|^Action: *([\w-]+)\s+Action Input:",  # ReAct
    re.MULTILINE,
)
_FENCED = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_decode = json.JSONDecoder(strict=False).raw_decode


def calls_in_text(
    text: str, request: Request, used_ids: Container[str], *, asked_again: bool, wants_json: bool
) -> tuple[Call, ...]:
    """The calls to run, or none for an answer. Raises `MalformedCallError` to ask again.

    What only looks like a call is asked for once, and so is taken as it comes if `asked_again`.
    """
    text = text.strip()
    functions = (tool["function"] for tool in request.tools if "function" in tool)
    schemas = {function["name"]: function.get("parameters") or {} for function in functions}
    unmarked = None if wants_json else _first_unmarked(text, schemas)
    if marker := _first_marker(text, schemas) or unmarked:
        sources = [m for m in request.messages if m.role in ("user", "tool")]
        sources = [m for m in sources if marker[0] in m.content]
        if _is_copied(text[marker.start() :], sources):
            return ()
        calls = _parse(text, schemas, used_ids) if marker.start() == 0 else ()
        if calls and not any(call.name in m.content for call in calls for m in sources):
            return calls
        is_amid_words = marker.start() > 0 and not text.endswith((">", "}", "]", "```"))
        if asked_again and is_amid_words:
            return ()
    else:
        fenced = _FENCED.fullmatch(text)
        inner = fenced[1].strip() if fenced else text
        python = re.fullmatch(r"\[?(\w+)\(\w+=.*\)]?", inner, re.DOTALL)
        calls = _parse(inner, schemas, used_ids) if inner.startswith(("{", "[")) else ()
        names = {python[1]} if python else {call.name for call in calls}
        if wants_json or not names or not names <= schemas.keys():
            return ()
        if _is_copied(inner, [m for m in request.messages if m.role in ("user", "tool")]):
            return ()
        if asked_again and (fenced or calls):
            return () if fenced else calls
    error = MalformedCallError("The model wrote a tool call as text.")
    error.written = text
    raise error


def before_calls(text: str) -> str:
    """An unfinished text, up to the first markup that may begin a call."""
    is_quoted = in_quotation(text)
    starts = (marker.start() for marker in _MARKER.finditer(text))
    return text[: next((at for at in starts if not (is_quoted(at) and is_quoted(at - 1))), None)]


def _first_marker(text: str, tools: Container[str]) -> re.Match[str] | None:
    """The first markup that begins a call, and is not quoted or part of a sentence."""
    if not _MARKER.search(text):
        return None
    is_quoted = in_quotation(text)
    ends_in_call = text.endswith((">", "}", "]"))
    for marker in _MARKER.finditer(text):
        at = marker.start()
        if is_quoted(at) and not (marker[0].startswith("```") and not is_quoted(at - 1)):
            continue
        if not (at == 0 or text[at - 1] == "\n" or ends_in_call):
            continue
        following = text[at : at + 300]
        names_tool = any(word in tools for word in re.findall(r"[\w-]+", following))
        if names_tool or (at == 0 and re.search(r"name\W|<function=|arg_key", following)):
            return marker
    return None


def _first_unmarked(text: str, tools: Container[str]) -> re.Match[str] | None:
    """The first call that only a tool's name gives away, unless the reply is bare JSON."""
    calls = [found for found in _UNMARKED.finditer(text) if found[found.lastindex or 0] in tools]
    if not calls or text.startswith(("{", "[")):
        return None
    is_quoted = in_quotation(text)
    return next((call for call in calls if not is_quoted(call.start())), None)


def _is_copied(text: str, sources: list[Message]) -> bool:
    """Whether a message holds this text, apart from spaces and the numbers of its lines."""

    def bare(text: str) -> str:
        return "".join(re.sub(r"(?m)^\d+\t", "", text).split())

    wanted = bare(text)
    return any(wanted in bare(message.content) for message in sources)


def _parse(text: str, schemas: dict[str, Body], used_ids: Container[str]) -> tuple[Call, ...]:
    """Every call, or none if any part of the text is something else."""
    calls = CallAssembler()
    try:
        for index, (name, arguments) in enumerate(_read_calls(text, schemas)):
            calls.add({"index": index, "name": name, "arguments": arguments})
    except (ValueError, RecursionError):
        return ()
    return tuple(call for call, _ in calls.finish(used_ids, cut_short=False))


def _read_calls(text: str, schemas: dict[str, Body]) -> Iterator[tuple[str, Any]]:
    at = 0
    while (space := _SPACE.match(text, at)) and (at := space.end()) < len(text):
        if head := _BEFORE_JSON.match(text, at):
            arguments, at = _decode(text, head.end())
            yield head["name"], arguments
        elif head := _ELEMENT_START.match(text, at):
            name = head["name"] or head["bare"]
            arguments, at = _read_parameters(text, head.end(), schemas.get(name, {}))
            yield name, arguments
        else:
            value, at = _decode(text, at)
            yield from map(_read_object, value if isinstance(value, list) else [value])


def _read_object(value: Any) -> tuple[str, Any]:
    if isinstance(value, dict):
        call = value["function"] if isinstance(value.get("function"), dict) else value
        name = call.get("name") or call.get("tool_name")
        given = [call[key] for key in _ARGUMENT_KEYS if key in call]
        if isinstance(name, str) and len(given) == 1 and "description" not in call:
            return name, given[0]
    raise ValueError("not a call")


def _read_parameters(text: str, at: int, schema: Body) -> tuple[Body, int]:
    arguments = {}
    while not (end := _ELEMENT_END.match(text, at)):
        start = _PARAMETER.match(text, at)
        close = start and _PARAMETER_END.search(text, start.end())
        if not (start and close) or _PARAMETER.search(text, start.end(), close.start()):
            raise ValueError("a parameter is not closed")
        key, value = start["key"] or start["glm_key"], text[start.end() : close.start()]
        if "<parameter=" in start[0]:  # Qwen puts each tag on a line of its own.
            value = value.removeprefix("\n").removesuffix("\n")
        arguments[key] = _typed(value, schema.get("properties", {}).get(key))
        at = close.end()
    return arguments, end.end()


def _typed(value: str, schema: Any) -> Any:
    """These dialects write a string without quotation marks, and all else as JSON."""
    options = (schema.get("anyOf") or [schema]) if isinstance(schema, dict) else []
    if any(isinstance(option, dict) and "string" in str(option.get("type")) for option in options):
        return value
    try:
        return json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return value
