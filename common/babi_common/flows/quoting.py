"""A `run` step's command: the author's shell code, into which values go only as quoted data.

Quoting is right only where the shell's state is known. So a value is accepted only if all the code
before it is of the simple kinds below, and anything else is refused when the workflow is loaded.
"""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jinja2

from babi_common.errors import InputError
from babi_common.flows import rendering
from babi_common.flows.templates import Template, prompt_template
from babi_common.text import well_formed

Place = Literal["alone", "in a word", "'", '"']

_VALUE = "\0"
"""Stands for a value in the code, which cannot hold this character."""

_EXPANSION = r"\$(?:\w++(?![\0\\])|\{#?\w+\}|[?#@*!-]|\([\w \t./=+%:,|-]*\))"
_WORD_PART = re.compile(
    rf"""'[^']*'|"(?>(?:[^"\\$`]|\\[^\0]|{_EXPANSION})*)"|\\[^\0\n]|{_EXPANSION}"""
    r"""|[^ \t\n'"\\$`;&|<>()\[]+""",
    re.ASCII,
)
_TOKEN = re.compile(
    r"(?P<blank>[ \t]+(?:\\\n)*|#[^\n\0]*(?![^\n]))"
    r"|(?P<redirection>\d*(?:<<<|<(?![<&])|>[>|]?(?!&))|&>>?)"
    r"|(?P<descriptor>\d*[<>]&[\d-](?![^ \t\n;&|)]))"
    r"|(?P<operator>[;&|\n)]|(?<![^ \t\n;&|])\((?!\())"
    rf"|(?P<word>\[(?= )|(?!#)(?>(?:{_WORD_PART.pattern})+)(?![^ \t\n;&|<>)]))",
    re.ASCII,
)
_BEFORE_PROGRAM = re.compile(
    r"\w+\+?=.*|-.*|[!{]|if|then|elif|else|while|until|do|time|coproc"
    r"|builtin|command|exec|env|nohup|sudo|xargs",
    re.DOTALL,
)
_TAKES_CODE = re.compile(
    r"(eval|let|trap|alias|declare|typeset|local|readonly|read|mapfile|readarray|unset|wait)( .*)?"
    r"|(source|\.|export(?! \w+=)|printf( -v)?)( \S*)?\0\S*|(test|\[) .*-v \S*"
    r"|(.*[ /])?(ba|da|k|z)?sh( -\S+| \w+)* -\w*c\w*( -\S+)* \S*",
    re.DOTALL,
)
_PLAIN = re.compile(r"[\w./-]+", re.ASCII)
_BY_VARIABLE = 'Start the command with the line `name={{ ... }}`, and write "$name" here.'

# `${#name}` is the shell's, and not the start of a comment.
_lexer = jinja2.Environment(comment_start_string=_VALUE, comment_end_string=_VALUE)


@dataclass(frozen=True)
class Command(Template):
    """As a `Template`, it renders the list of its values."""

    code: str
    places: tuple[Place, ...]

    def render(self, values: Mapping[str, Any], timeout: float | None = None) -> str:
        quoted = map(_quoted, json.loads(super().render(values, timeout)), self.places)
        return well_formed(re.sub(_VALUE, lambda _: next(quoted), self.code))


def command_template(source: str) -> Command:
    if _VALUE in source or not source.strip():
        raise InputError("a command cannot be empty, or hold a NUL character")
    code, expressions = _split(source)
    values = prompt_template(f"{{{{ [{', '.join(expressions)}] }}}}" if expressions else "[]")
    return Command(**vars(values), code=code, places=tuple(_places(code)))


def _split(source: str) -> tuple[str, list[str]]:
    """The code with a mark for each value, and the values' expressions."""
    code: list[str] = []
    expressions: list[str] = []
    try:
        for _, kind, text in _lexer.lex(source):
            if kind == "block_begin":
                raise InputError("a command takes only `{{ }}`. For a choice, use `a if b else c`.")
            if kind == "variable_begin":
                code.append(_VALUE)
                expressions.append("")
            elif kind == "data":
                code.append(text)
            elif kind not in ("variable_end", "raw_begin", "raw_end"):
                expressions[-1] += text
        _lexer.parse(source)
    except (jinja2.TemplateSyntaxError, RecursionError) as error:
        raise InputError(f"bad template: {rendering.explain(error)}") from None
    return "".join(code), [f"({expression})" for expression in expressions]


def _places(code: str) -> Iterator[Place]:
    position, end = 0, code.rfind(_VALUE)
    words: list[str] = []  # Of the current command, from its program on, without quotes or blanks.
    is_target = False
    while position <= end:
        if not (token := _TOKEN.match(code, position)):
            rest = code[position:].partition("\n")[0].replace(_VALUE, "{{ ... }}")[:40]
            raise InputError(
                f"a value cannot be quoted safely in or after `{rest}`. {_BY_VARIABLE}"
            )
        position, text = token.end(), token[0]
        if token.lastgroup == "operator":
            words = []
        elif token.lastgroup == "redirection":
            is_target = True
        elif token.lastgroup == "word":
            word = re.sub(r"""['"\\\s]""", "", text)
            if not is_target and (words or not _BEFORE_PROGRAM.fullmatch(word)):
                words.append(word)
                _refuse_as_code(words)
            # Where more words would change what the shell does, a list stays one word.
            is_argument = not is_target and words and words[0] not in ("test", "[")
            if text == _VALUE and is_argument and not code.startswith(("<", ">"), position):
                yield "alone"
            else:
                for part in _WORD_PART.findall(text):
                    place: Any = part[0] if part[0] in "'\"" else "in a word"
                    yield from [place] * part.count(_VALUE)
            is_target = False


def _refuse_as_code(words: list[str]) -> None:
    if _VALUE not in words[-1]:
        return
    if len(words) == 1:
        raise InputError("a value cannot name the program to run")
    if _TAKES_CODE.fullmatch(" ".join([words[0], *words[max(1, len(words) - 8) :]])):
        raise InputError(f"`{words[0]}` could run this value as code. Pass it as an argument.")


def _quoted(value: Any, place: Place) -> str:
    if place == "alone":
        return shlex.join(map(_as_text, value if isinstance(value, list) else [value]))
    text = _as_text(value)
    if place != "in a word" and _PLAIN.fullmatch(text):
        return text
    inner = text.replace("'", r"'\''")
    return inner if place == "'" else f"\"'{inner}'\"" if place == '"' else f"'{inner}'"


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
