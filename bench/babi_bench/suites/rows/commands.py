"""Keeps a cell data inside a shell command, and inside the code that the command hands on."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

from babi_bench.suites.rows import escaping
from babi_bench.suites.rows.escaping import AS_CODE, MARK, Escape, Language
from babi_bench.suites.rows.reading import as_text

Quote = Callable[[str], str]

_EXPANSIONS = (
    r"""\\.|(?P<sum>\$?\(\((?:[^()'"`]|\([^()'"`]*\))*\)\))|\$\{[^{}'"`$\0]*\}"""
    r"|(?P<unknown>`|\$?\(\(|\$\[|\$\{)|(?P<open>\$\()"
)
_TOKENS = {
    "'": re.compile(".", re.DOTALL),
    '"': re.compile(rf"{_EXPANSIONS}|.", re.DOTALL),
    "": re.compile(
        rf"{_EXPANSIONS}|\$'(?:\\[^\0]|[^'\\\0])*'|(?P<ansi>\$')|<<<|[<>]&|&>"
        r"""|<<-?[ \t]*(?P<quoted>['"\\]?)(?P<delimiter>[\w-]+)['"]?(?=[\s;|&<>)])|(?P<odd><<)|.""",
        re.DOTALL,
    ),
}
_BEFORE_PROGRAM = re.compile(
    r"\w+=.*|[!{]|if|then|elif|else|while|until|do|time|env|exec|command|nohup|timeout|\d+s?", re.S
)
_PYTHON = re.compile(r"python[\d.]*")
_SHELL = re.compile(r"(ba|da|z|k)?sh")
_INTERPRETER = re.compile(r"node|deno|bun|perl|ruby|php|lua|Rscript|psql|mysql")
_TAKES_CODE = re.compile(r"eval|trap|let|ssh|[gm]?awk|sed|jq|yq|sqlite3|bc")
_TAKES_ANY_WORD = ("test", "[", "[[", "echo", "printf", "for", "case")
# Bash runs a command in an array's index wherever it reads a text as a number.
_COMPUTES = re.compile(r"\(\(|\[\[.*\s-(eq|ne|[lg][te]|v)\s|\b(let|declare|local|read|unset)\b")


@dataclass
class _Word:
    text: str = ""
    """Without its quotes."""
    marks: dict[int, Quote] = field(default_factory=dict)
    """By place in the script."""


@dataclass
class _Command:
    words: list[_Word] = field(default_factory=list)
    word: _Word | None = None
    quote: str = ""

    def add(self, text: str) -> _Word:
        if self.word is None:
            self.words.append(word := _Word())
            self.word = word
        self.word.text += text
        return self.word

    def has(self, program: re.Pattern[str]) -> bool:
        return any(program.fullmatch(word.text.rpartition("/")[2]) for word in self.words)


def shell(script: str) -> list[Escape]:
    reader = _Reader(script)
    reader.read()
    for command in reader.commands:
        words = list(dropwhile(lambda word: _BEFORE_PROGRAM.fullmatch(word.text), command.words))
        if words and words[0].text == MARK:
            raise ValueError(f"a cell cannot name the program to run. {AS_CODE}")
        for word in command.words:
            if word.marks:
                place = next((at for at, each in enumerate(words) if each is word), 0)
                reader.note(word.marks, _language_after(words[:place])(word.text))
    # From a construct that is not understood, it is not known what is inside quotes.
    escapes = [
        reader.escapes.get(m.start(), escaping.plain_only) for m in re.finditer(MARK, script)
    ]
    return [_then(_without_index, e) for e in escapes] if _COMPUTES.search(script) else escapes


class _Reader:
    """Splits a script into commands and words, as far as it can be sure."""

    def __init__(self, script: str) -> None:
        self.commands = [_Command()]
        self.escapes: dict[int, Escape] = {}
        self._script, self._at = script, 0
        self._open = self.commands[:]
        self._documents: list[tuple[re.Match[str], _Command]] = []

    def note(self, marks: dict[int, Quote], inner: list[Escape]) -> None:
        for (place, quote), escape in zip(marks.items(), inner, strict=True):
            self.escapes[place] = _then(escape, quote)

    def read(self) -> None:
        while token := _TOKENS[self._open[-1].quote].match(self._script, self._at):
            self._at, command, text = token.end(), self._open[-1], token[0]
            is_pattern = text == ")" and any(c.has(re.compile("case")) for c in self.commands)
            if token.lastgroup in ("unknown", "ansi", "odd") or (is_pattern and self._open[1:]):
                return
            if text == f"\\{MARK}":
                raise ValueError(escaping.AFTER_BACKSLASH)
            if token.lastgroup == "sum":
                self.escapes |= dict.fromkeys(self._marks(token.start(), token.end()), _number)
                command.add("0")
            elif token.lastgroup == "open" or (text == "(" and not command.quote):
                self._open.append(self._start())
            elif text == MARK:
                follows_name = bool(re.search(r"\$\w*\Z", self._script[: token.start()]))
                command.add(MARK).marks[token.start()] = _quoting(command.quote, follows_name)
            elif text == command.quote:
                command.quote = ""
            elif command.quote:
                command.add(text[1] if re.fullmatch(r'\\[\\"$`]', text) else text)
            else:
                self._read_unquoted(token, command)

    def _read_unquoted(self, token: re.Match[str], command: _Command) -> None:
        text = token[0]
        if token["delimiter"]:
            self._documents.append((token, command))
        elif text == "#" and command.word is None:
            self._at = (self._script + "\n").index("\n", self._at)
            self.escapes |= dict.fromkeys(self._marks(token.start(), self._at), lambda _: "")
        elif text in ("'", '"'):
            command.add("")
            command.quote = text
        elif text == ")" and self._open[1:]:
            self._open.pop()
        elif text in ("\n", ";", "|", "&", ")"):
            self._open[-1] = self._start()
            while text == "\n" and self._documents:
                self._read_document(*self._documents.pop(0))
        elif text in (" ", "\t", "<", ">", "<<<"):
            command.word = None
        elif text != "\\\n":
            command.add(text.removeprefix("\\"))

    def _read_document(self, opening: re.Match[str], command: _Command) -> None:
        ending = re.compile(rf"^\t*{opening['delimiter']}$|\Z", re.MULTILINE)
        end = ending.search(self._script, self._at)
        assert end
        marks, body = self._marks(self._at, end.start()), self._script[self._at : end.start()]
        self._at = end.end()
        if not marks or (not opening["quoted"] and re.search(r"`|\$[({\[]|[\\$]\0", body)):
            return

        def quote(text: str) -> str:
            if opening["delimiter"] in map(str.strip, text.split("\n")):
                raise ValueError("it would end the here-document")
            return text if opening["quoted"] else re.sub(r"[\\$`]", r"\\\g<0>", text)

        self.note(dict.fromkeys(marks, quote), _language_of_input(command)(body))

    def _start(self) -> _Command:
        self.commands.append(_Command())
        return self.commands[-1]

    def _marks(self, start: int, end: int) -> list[int]:
        return [at for at in range(start, end) if self._script[at] == MARK]


def _quoting(quote: str, follows_name: bool) -> Quote:
    start = '""' if follows_name else ""  # Or the cell would continue a variable's name.
    if quote == "'":
        return lambda text: text.replace("'", "'\\''")
    if quote == '"':
        return lambda text: start + re.sub(r'[\\"$`]', r"\\\g<0>", text)
    return lambda text: start + shlex.quote(text)


def _language_after(words: list[_Word]) -> Language:
    """What a program makes of the argument that follows these words."""
    if not words:
        return escaping.TEXT
    command, texts = _Command(words), [word.text for word in words]
    if re.fullmatch(r"-[A-Za-z]*[cepr]|--eval", texts[-1]):
        if command.has(_PYTHON) and texts[-1].endswith("c"):
            return escaping.python
        if command.has(_SHELL) and texts[-1].endswith("c"):
            return shell
        if command.has(_INTERPRETER):
            return escaping.OTHER_CODE
    if _Command(words[:1]).has(_TAKES_CODE) or (texts[0] == "xargs" and command.has(_TAKES_CODE)):
        return escaping.OTHER_CODE
    has_operand = any(not re.fullmatch(r"-.*|\d+", text) for text in texts[1:])
    is_fixed = any(re.fullmatch(r"-[A-Za-z]*F\w*|--fixed-strings", text) for text in texts)
    if texts[0] in ("grep", "egrep") and (texts[-1] == "-e" or not has_operand):
        if not is_fixed:
            return escaping.uniform(_in_grep)
        if texts[-1] == "-e":
            return escaping.TEXT
    is_own_program = any(re.search(r"\./|\.\w+$", text) for text in texts[:2]) and (
        "/" in texts[0] or any(map(command.has, (_PYTHON, _SHELL, _INTERPRETER)))
    )
    if is_own_program or texts[0] in _TAKES_ANY_WORD or "--" in texts:
        return escaping.TEXT
    return lambda text: [
        _no_option if at == 0 else as_text for at, letter in enumerate(text) if letter == MARK
    ]


def _language_of_input(command: _Command) -> Language:
    if command.has(_PYTHON) and not command.has(re.compile(r"-c|-m|.*\.py")):
        return escaping.python
    if command.has(_SHELL) and not command.has(re.compile(r"-c|.*\.sh")):
        return shell
    if command.has(re.compile("cat|tee")) and command.has(re.compile(r".*\.py")):
        return escaping.python
    is_code = command.has(_INTERPRETER) or command.has(re.compile("ssh|sqlite3|bc"))
    return escaping.OTHER_CODE if is_code else escaping.TEXT


def _then(first: Escape, second: Quote) -> Escape:
    return lambda cell: second(first(cell))


def _in_grep(cell: Any) -> str:
    """Brackets mean the same in each of grep's kinds of pattern."""
    if "\n" in (text := as_text(cell)):
        raise ValueError("grep would take each of its lines as a pattern. Use `file_contains`")
    return re.sub(
        r"[\\^[$.*+?(){}|]|^-", lambda m: f"\\{m[0]}" if m[0] in "\\^[" else f"[{m[0]}]", text
    )


def _no_option(cell: Any) -> str:
    if re.match(r"--?[A-Za-z]", text := as_text(cell)):
        raise ValueError("the program would take it as an option. Put `--` before it")
    return text


def _number(cell: Any) -> str:
    if not re.fullmatch(r"-?[0-9]+", text := as_text(cell)):
        raise ValueError("the shell computes here, so it must be a whole number")
    return text


def _without_index(cell: Any) -> str:
    if re.search(r"\[.*[$`]", text := as_text(cell), re.DOTALL):
        raise ValueError("this command computes, and the shell could run a part of the cell")
    return text
