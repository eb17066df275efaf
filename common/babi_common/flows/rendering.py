"""Compiles and renders sandboxed Jinja.

As a script, it does so on request under limits of CPU time and memory, which the system enforces
even in the middle of one long operation. So it imports nothing of Babi's.
"""

import contextlib
import json
import pickle
import resource
import signal
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_RENDERED = 4_000_000
MAX_MEMORY_MIB = 256


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # A field called `items` or `values` is the step's, not the method of that name.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


@jinja2.pass_context
def _as_text(_: object, value: Any) -> Any:
    if isinstance(value, dict | list | bool) or value is None:
        return json.dumps(value, ensure_ascii=False, default=str)
    return value


# With no optimizer, and a `finalize` that takes the context, no computed value is cached.
sandbox = _Sandbox(undefined=jinja2.StrictUndefined, finalize=_as_text, optimized=False)
sandbox.globals.clear()
sandbox.policies["json.dumps_kwargs"] = {"ensure_ascii": False}

compiled = lru_cache(maxsize=256)(sandbox.from_string)


def reads(source: str) -> tuple[list[str], list[tuple[str, ...]]]:
    """The variables of a valid template, and each `variable.field.field`."""
    tree = sandbox.parse(source)
    if tree.find((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):  # type: ignore[arg-type]
        raise ValueError("a template cannot load other files")
    variables = meta.find_undeclared_variables(tree)
    compiled(source)
    return list(variables), [path for path in _field_paths(tree) if path[0] in variables]


def render(template: jinja2.Template, values: Mapping[str, Any]) -> str:
    pieces, length = [], 0
    for piece in template.generate(values):
        pieces.append(piece)
        length += len(piece)
        if length > MAX_RENDERED:
            raise ValueError(f"the result is over {MAX_RENDERED:,} characters")
    return "".join(pieces)


def explain(error: Exception) -> str:
    match error:
        case jinja2.TemplateSyntaxError():
            return f"in its line {error.lineno}: {error.message}"
        case RecursionError() | SyntaxError():
            return "nested too deeply"
        case MemoryError():
            return f"it needs over {MAX_MEMORY_MIB} MiB of memory"
    return str(error)[:1000] or type(error).__name__


def _field_paths(tree: nodes.Node) -> Iterator[tuple[str, ...]]:
    methods = {id(call.node) for call in tree.find_all(nodes.Call)}
    for read in tree.find_all((nodes.Getattr, nodes.Getitem)):
        if id(read) not in methods and (path := _path(read)):
            yield path


def _path(node: nodes.Node) -> tuple[str, ...] | None:
    match node:
        case nodes.Name(name=name):
            return (name,)
        case (
            nodes.Getattr(node=owner, attr=field)
            | nodes.Getitem(node=owner, arg=nodes.Const(value=str(field)))
        ):
            return (*path, field) if (path := _path(owner)) else None
    return None


def _serve() -> None:
    """Answers each pickled request with a line of JSON, until its input ends or one fails."""
    with contextlib.suppress(ValueError):  # A lower limit is in force, or the system has none.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_MIB * 2**20,) * 2)
    while True:
        try:
            source, values, seconds = pickle.load(sys.stdin.buffer)
            signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends the process.
            result = reads(source) if values is None else render(compiled(source), values)
            print(json.dumps({"result": result}), flush=True)
        except EOFError:
            return
        except Exception as error:
            print(json.dumps({"error": explain(error)}), flush=True)
            return
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    _serve()
