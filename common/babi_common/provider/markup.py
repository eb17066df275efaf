"""Takes reasoning out of a reply's text, where a server left an open model's tags in it."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from typing import Literal

from babi_common.events import Reasoning, Token

_TAGS = {
    **{
        f"<{name}>": f"</{name}>"
        for name in ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")
    },
    "[THINK]": "[/THINK]",  # Magistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|end|>",  # gpt-oss
}
_ANY_TAG = re.compile("|".join(map(re.escape, [*_TAGS, *_TAGS.values()])))
_CLOSERS = re.compile("|".join(map(re.escape, _TAGS.values())))
_BEFORE_ANSWER = re.compile(r"\s*((<\|start\|>assistant)?<\|channel\|>final<\|message\|>\s*)?")
_BEFORE_MENTION = " \t\"'“‘(（「>"
_MAX_HELD = 1000
_LONGEST_CLOSER = max(map(len, _TAGS.values()))
_CALL_STARTS = ("<tool_call", "<function", "<invoke", "<minimax:", "<seed:", "<|", "<｜", "[TOOL_")
_STARTS = (*_TAGS, *_CALL_STARTS)
_QUOTATION = re.compile(
    r"^[ \t>]*(?P<fence>`{3,}+|~{3,}+)[^`\n]*\n(?s:.*?)(?:^[ \t>]*(?P=fence)|\Z)"
    r"|(?<!`)(?P<ticks>`{1,3}+)[^\n]{1,2000}?(?P=ticks)|^> .*",
    re.MULTILINE,
)


def in_quotation(text: str) -> Callable[[int], bool]:
    """Tells whether a position is inside Markdown's code or a block quote."""
    edges = [edge for found in _QUOTATION.finditer(text) for edge in found.span()]
    return lambda position: bisect_right(edges, position) % 2 == 1


def opens_reasoning(text: str) -> bool:
    return any(opener in text for opener in _TAGS)


def without_reasoning(text: str) -> str:
    """The answer alone."""
    return split_reasoning(text)[1]


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning and the answer. Tags that an answer quotes or mentions stay in it.

    Reasoning is a block outside any sentence, or all that comes before a closing tag that was never
    opened, since some chat templates write the opening tag themselves.
    """
    if not _ANY_TAG.search(text):
        return "", text
    reasoning: list[str] = []
    answer: list[str] = []
    is_quoted, start, position = in_quotation(text), 0, _after_markup(text, 0)
    first_word, mentioned = position, set[str]()
    while tag := _ANY_TAG.search(text, position):
        if position == first_word and _is_json(text, position):
            break
        position = tag.end()
        is_first = tag.start() == first_word
        if not is_first and is_quoted(tag.start()):
            continue
        if closer := _TAGS.get(tag[0]):
            may_open = is_first or not (
                text[tag.start() - 1] in _BEFORE_MENTION or closer in mentioned
            )
            end = text.find(closer, position) if may_open else -1
            if end < 0 and not (is_first and not answer):
                mentioned.add(closer)
                continue
            end = len(text) if end < 0 else end
            answer += [] if is_first else [text[start : tag.start()]]
            reasoning.append(text[position:end])
            position = min(end + len(closer), len(text))
        elif tag[0] in mentioned or tag[0] == "<|end|>" or _is_mention(text, tag):
            continue
        else:
            reasoning += [*answer, text[start : tag.start()]]
            answer.clear()
        start = position = first_word = _after_markup(text, position)
    return "".join(reasoning), "".join([*answer, text[start:]])


def _after_markup(text: str, position: int) -> int:
    found = _BEFORE_ANSWER.match(text, position)
    return found.end() if found else position


def _is_json(text: str, position: int) -> bool:
    """Whether the rest is a JSON document, whose strings may hold anything."""
    try:
        return text.startswith(("{", "["), position) and bool(json.loads(text[position:]))
    except (ValueError, RecursionError):
        return False


def _is_mention(text: str, tag: re.Match[str]) -> bool:
    """Whether a closing tag stands as a word of a sentence, or inside quotation marks."""
    before, after = text[tag.start() - 1 : tag.start()], text[tag.end() : tag.end() + 1]
    return bool(re.fullmatch(r" [ .,:;?!)]?|[\"'“‘(（「][\"'”’)）」]|.[，。]", before + after))


class MarkupFilter:
    """Sorts text while it streams, and holds back what may be markup.

    It cannot see ahead, so `split_reasoning` of the complete text decides.
    """

    def __init__(self, *, starts_in_reasoning: bool = False) -> None:
        self.shown: list[str] = []
        """What was passed on as the answer."""
        self._state: Literal["start", "reasoning", "answer", "call"] = "start"
        self._expects_reasoning = starts_in_reasoning
        self._has_reasoned = False
        self._held = ""

    def feed(self, token: Token) -> list[Token | Reasoning]:
        if self._state == "answer":
            self.shown.append(token.text)
            return [token]
        deltas: list[Token | Reasoning] = []
        self._held += "" if self._state == "call" else token.text
        while self._held and self._advance(deltas):
            pass
        return deltas

    def _advance(self, deltas: list[Token | Reasoning]) -> bool:
        """Passes on what it can of the held text. Returns whether the state changed."""
        text = self._held
        if self._state == "reasoning":
            closer = _CLOSERS.search(text)
            end = closer.start() if closer else _start_of_partial_closer(text)
            deltas += [Reasoning(text[:end])] if end else []
            self._held = text[closer.end() if closer else end :]
            if closer:
                self._state, self._has_reasoned = "start", True
            return bool(closer)
        start = text.lstrip()
        if opener := next(filter(start.startswith, _TAGS), None):
            self._state, self._held = "reasoning", start.removeprefix(opener)
        elif len(text) < _MAX_HELD and any(markup.startswith(start) for markup in _STARTS):
            return False
        elif start.startswith(_CALL_STARTS):
            self._state, self._held = "call", ""
        elif self._expects_reasoning and not self._has_reasoned:
            self._state = "reasoning"
        else:
            self._state, self._held = "answer", ""
            self.shown.append(start if self._has_reasoned else text)
            deltas.append(Token(self.shown[-1]))
        return True


def _start_of_partial_closer(text: str) -> int:
    ends = range(max(len(text) - _LONGEST_CLOSER, 0), len(text) + 1)
    return next(at for at in ends if any(tag.startswith(text[at:]) for tag in _TAGS.values()))
