"""Markdown with front matter, as people really write it. Skills and agents are such files."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from babi_common.errors import InputError
from babi_common.text import shortened
from babi_common.userfiles import read_text

if TYPE_CHECKING:
    from babi_common.yamlfiles import YamlFile

MAX_DOCUMENT = 1_000_000
MAX_FRONT_MATTER = 64_000
MAX_NAME = 100
MAX_DESCRIPTION = 2_000

_OPENING = re.compile(r"\s*-{3,}[ \t]*\n")
_CLOSING = re.compile(r"^(?:-{3,}|\.{3})[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""["']?(\w[\w.-]*)["']?[ \t]*[:：](?!//)[ \t]?""")
_CLOSERS = {"[": "]", "{": "}", '"': '"', "'": "'"}


@dataclass(frozen=True)
class Field:
    line: int
    source: str


@dataclass(frozen=True)
class Document:
    """Each field is parsed alone and on demand, so one that Babi has no use for breaks nothing."""

    path: Path
    fields: dict[str, Field]
    body: str

    def yaml(self, key: str) -> "YamlFile":
        """One field, as a file whose errors give the field's own line."""
        from babi_common.yamlfiles import YamlFile

        field = self.fields[key]
        return YamlFile(self.path, "\n" * (field.line - 1) + f"{key}: {field.source}")

    def value(self, key: str) -> Any:
        return self.yaml(key).data[key] if key in self.fields else None

    def text(self, key: str, *, comments: bool = True) -> str:
        """A field as one line. Unquoted text is taken as typed, though it holds `: `."""
        source = self.fields[key].source.strip() if key in self.fields else ""
        if source.startswith((*_CLOSERS, "|", ">")):
            try:
                if isinstance(value := self.value(key), str):
                    return _one_line(value)
            except InputError:
                if _CLOSERS.get(source[0], "") not in source[1:]:
                    raise
            source = re.sub(r"^[|>][+-]?", "", source)
        remarks = r"(?:^|\s)#.*" if comments else r"\n#.*"
        return _one_line(re.sub(remarks, "", source))

    def error(self, key: str, cause: str) -> InputError:
        return InputError(f"{self.path}:{self.fields[key].line}: {key}: {cause}")

    def name(self, default: str) -> str:
        name = self.text("name") or _one_line(default)
        if not (0 < len(name) <= MAX_NAME and name.isprintable()):
            raise InputError(f"{self.path}: a name is 1 to {MAX_NAME} printable characters")
        return name

    def description(self) -> str:
        """The field, or else the body's first paragraph, or else its title."""
        text = self.text("description", comments=False)
        if not text:
            start = self.body[: 4 * MAX_DESCRIPTION]
            prose = re.sub(r"(?m)^#.*", "", start).strip() or start.lstrip("# ")
            text = _one_line(re.split(r"\n\s*\n", prose, maxsplit=1)[0])
        return shortened(text, MAX_DESCRIPTION)


def read_document(path: Path) -> Document:
    return parse_document(path, read_text(path, MAX_DOCUMENT))


def parse_document(path: Path, text: str) -> Document:
    fields = {}
    if opening := _OPENING.match(text):
        closing = _CLOSING.search(text, opening.end())
        if closing is None:
            raise InputError(f"{path}: the front matter has no closing `---` line")
        if closing.start() > MAX_FRONT_MATTER:
            raise InputError(f"{path}: the front matter is over {MAX_FRONT_MATTER:,} characters")
        fields = _fields(path, text[opening.end() : closing.start()], opening[0].count("\n") + 1)
        text = text[closing.end() :]
    if not fields and not text.strip():
        raise InputError(f"{path}: the file is empty")
    return Document(path, fields, text.strip())


def _fields(path: Path, front_matter: str, first_line: int) -> dict[str, Field]:
    found: dict[str, tuple[int, list[str]]] = {}
    lines: list[str] = []
    for number, line in enumerate(textwrap.dedent(front_matter).split("\n"), first_line):
        if start := _KEY.match(line):
            key, lines = start[1].lower(), [line[start.end() :]]
            if key in found:
                raise InputError(f"{path}:{number}: `{key}` is given twice")
            found[key] = number, lines
        elif lines:
            lines.append(line)
        elif line.strip() and not line.lstrip().startswith("#"):
            raise InputError(f"{path}:{number}: front matter is lines of `key: value`")
    return {key: Field(number, "\n".join(lines)) for key, (number, lines) in found.items()}


def _one_line(text: str) -> str:
    return " ".join(text.split())
