"""Whether a Python, JSON, YAML or TOML file still parses. Nothing in it is run."""

import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from babi_common.text import shortened

MAX_BYTES = 2**19
_MAX_NESTING = 200
_NAME = "babi-syntax-check"

# The compiler would print its warnings over the user's terminal.
warnings.filterwarnings("ignore", module=_NAME)


def problem(path: Path, data: bytes) -> str | None:
    """Such as "is not valid JSON: …". None too for other kinds of file, and for very large ones."""
    if path.suffix.lower() not in _LANGUAGES or len(data) > MAX_BYTES:
        return None
    language, parse = _LANGUAGES[path.suffix.lower()]
    try:
        parse(data)
    except SyntaxError as error:
        cause = f"{error.msg}, at line {error.lineno or 1}"
    except ValueError as error:
        cause = str(error)
    except (RecursionError, MemoryError):
        return None
    else:
        return None
    return f"is not valid {language}: {shortened(cause, 300)}."


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace")


def _python(data: bytes) -> None:
    # Unlike `ast.parse`, this finds a `return` outside a function.
    compile(data, _NAME, "exec", dont_inherit=True)


def _json(data: bytes) -> None:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not a JSON value")

    json.loads(_text(data), parse_constant=refuse, parse_int=str)


def _toml(data: bytes) -> None:
    import tomllib

    tomllib.loads(_text(data))


def _yaml(data: bytes) -> None:
    """Only the events, so that a tag such as `!Ref` is no error and aliases are not expanded."""
    import yaml

    depth, anchors = 0, set[str | None]()
    try:
        for event in yaml.parse(_text(data), yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_NESTING:
                return
            if isinstance(event, yaml.AliasEvent) and event.anchor not in anchors:
                raise ValueError(f"the alias *{event.anchor} has no anchor")
            anchors.add(getattr(event, "anchor", None))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"{error.problem}, at line {line}") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).partition("\n")[0]) from None


_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}", _python
_LANGUAGES: dict[str, tuple[str, Callable[[bytes], None]]] = {
    **dict.fromkeys((".py", ".pyi", ".pyw"), _PYTHON),
    **dict.fromkeys((".json", ".ipynb"), ("JSON", _json)),
    **dict.fromkeys((".yaml", ".yml"), ("YAML", _yaml)),
    ".toml": ("TOML", _toml),
}
