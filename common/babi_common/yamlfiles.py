"""Reads a user's YAML file into typed structures, with errors that give the line."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from babi_common.errors import InputError, did_you_mean
from babi_common.userfiles import read_text

T = TypeVar("T")

MAX_NESTING = 100
MAX_VALUES = 5_000_000
"""Counted with aliases expanded, since a few lines of them can stand for billions."""

_INTEGER = r"[-+]?(0|[1-9][0-9]*)"
# YAML 1.2's core schema, except that digits with a leading zero stay text. PyYAML follows 1.1, in
# which `no` is false, `010` is 8, `12:30` is 750 and `2024-01-01` is a date.
_UNQUOTED = {
    "null": ("~|null|Null|NULL|", ["", *"~nN"]),
    "bool": ("true|True|TRUE|false|False|FALSE", "tTfF"),
    "int": (rf"{_INTEGER}|0o[0-7]+|0x[0-9a-fA-F]+", "-+0123456789"),
    "float": (
        rf"({_INTEGER}(\.[0-9]*)?|[-+]?\.[0-9]+)([eE][-+]?[0-9]+)?"
        r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
        "-+.0123456789",
    ),
    "merge": ("<<", "<"),
}


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {}  # noqa: RUF012


for _tag, (_pattern, _first) in _UNQUOTED.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), _first)


class YamlFile:
    """A parsed file that can point at any of its own values."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        self.path = path
        self._text = read_text(path) if text is None else text
        try:
            self._refuse_excess()
            loader = _Loader(self._text)
            self._root = loader.get_single_node()
            self._refuse_repeated_keys()
            self.data: Any = loader.construct_document(self._root) if self._root else None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            cause = ", ".join(filter(None, [error.context, error.problem]))
            if "\t" in "".join(self._text.split("\n")[line - 1 : line]):
                cause += ". Indent with spaces, not tabs."
            elif "unhashable key" in cause:
                cause = "put quotes around a text that begins with {{"
            raise InputError(f"{path}:{line}: {cause}") from None
        except (yaml.YAMLError, ValueError) as error:
            raise InputError(f"{path}: {error}") from None
        except (LookupError, AttributeError):
            raise InputError(f"{path}: a value does not fit its `!!` tag") from None

    def convert(self, kind: type[T], *place: str | int) -> T:
        """The value at `place` (the entire file by default) as `kind`."""
        value = self.data
        for key in place:
            value = value[key]
        return self.convert_value(value, kind, *place)

    def convert_value(self, value: Any, kind: type[T], *place: str | int) -> T:
        """For a value that was made from the one at `place`."""
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            cause, _, inner = str(error).partition(" - at `")
            steps = re.findall(r"\.(\w+)|\[(\d+)\]", inner)
            keys: list[str | int] = [name or int(index) for name, index in steps]
            if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause):
                keys.append(unknown[1])
                cause = f"unknown key `{unknown[1]}`.{did_you_mean(unknown[1], _key_names(kind))}"
            elif re.fullmatch(r"Expected `str( \| null)?`, got `(?!null|array).*`", cause):
                cause += ". Put it in quotes."
            elif re.fullmatch(r"Expected `bool( \| null)?`, got `str`", cause):
                cause += ". Write true or false."
            raise self.error(cause, *place, *keys) from None

    def error(self, cause: str, *place: str | int) -> InputError:
        """An error such as `suite.yaml:12: tasks[1].checks: cause`."""
        node, line = self._root, 0
        for key in place:
            if isinstance(node, yaml.MappingNode):
                found = next((pair for pair in node.value if pair[0].value == str(key)), None)
                if found is None:
                    break
                line, node = found[0].start_mark.line, found[1]
            elif isinstance(node, yaml.SequenceNode) and key in range(len(node.value)):
                node = node.value[key]
                line = node.start_mark.line
        where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place)
        parts = [f"{self.path}:{line + 1}", where.removeprefix("."), cause]
        return InputError(": ".join(filter(None, parts)))

    def _refuse_excess(self) -> None:
        """Works on the event stream, since building a deeply nested file overflows the stack."""
        values = 0
        sizes: dict[str | None, int] = {}
        open_collections: list[tuple[str | None, int]] = []
        for event in yaml.parse(self._text, yaml.CSafeLoader):
            values += 1
            if isinstance(event, yaml.CollectionStartEvent):
                open_collections.append((event.anchor, values))
                sizes[event.anchor] = MAX_VALUES  # An alias inside its own anchor never ends.
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = open_collections.pop()
                sizes[anchor] = values - start
            elif isinstance(event, yaml.AliasEvent):
                values += sizes.get(event.anchor, 0)
            if len(open_collections) > MAX_NESTING:
                raise InputError(f"{self.path}: nested more than {MAX_NESTING} levels deep")
            if values > MAX_VALUES:
                raise InputError(f"{self.path}: holds more than {MAX_VALUES:,} values")

    def _refuse_repeated_keys(self) -> None:
        """YAML loaders keep the last of two equal keys, which would silently drop the first."""
        nodes = [self._root]
        while nodes:
            node = nodes.pop()
            if isinstance(node, yaml.SequenceNode):
                nodes += node.value
            elif isinstance(node, yaml.MappingNode):
                seen = set()
                for key, value in node.value:
                    if str(key.value) in seen:
                        line = key.start_mark.line + 1
                        raise InputError(f"{self.path}:{line}: `{key.value}` is given twice")
                    seen.add(str(key.value))
                    nodes.append(value)


def _key_names(kind: type) -> set[str]:
    _, structures = msgspec.json.schema_components([kind])
    return {name for schema in structures.values() for name in schema.get("properties", ())}
