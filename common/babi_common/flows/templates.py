"""Prompts and conditions: sandboxed Jinja, into which inputs and outputs go only as values."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from babi_common.errors import BabiError, InputError

MAX_RENDERED = 4_000_000
MAX_POWER_TERM = 1000

SKIPPED = jinja2.ChainableUndefined(name="a skipped step")
"""A skipped step's output: empty in a prompt, false in a condition, and so are its fields."""


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A field called `items` or `values` is the step's, not the method of that name.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        text, times = (right, left) if isinstance(left, int) else (left, right)
        too_long = isinstance(text, str | list | tuple) and len(text) * times > MAX_RENDERED
        if too_long or (operator == "**" and max(abs(left), right) > MAX_POWER_TERM):
            raise SecurityError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


def _as_text(value: Any) -> Any:
    if isinstance(value, dict | list | bool) or value is None:
        return json.dumps(value, ensure_ascii=False, default=str)
    return value


_sandbox = _Sandbox(undefined=jinja2.StrictUndefined, finalize=_as_text)
_sandbox.globals.clear()
_sandbox.policies["json.dumps_kwargs"] = {"ensure_ascii": False}


@dataclass(frozen=True)
class Template:
    variables: frozenset[str]
    fields: frozenset[tuple[str, ...]]
    """Each `variable.field.field` that it reads."""
    compiled: jinja2.Template

    def render(self, values: Mapping[str, Any]) -> str:
        pieces, length = [], 0
        try:
            for piece in self.compiled.generate(values):
                pieces.append(piece)
                length += len(piece)
                if length > MAX_RENDERED:
                    raise SecurityError(f"the result is over {MAX_RENDERED:,} characters")
        except Exception as error:
            cause = str(error) or type(error).__name__
            raise BabiError(f"The template failed: {cause}", code="template") from None
        return "".join(pieces)


def prompt_template(source: str) -> Template:
    try:
        tree = _sandbox.parse(source)
        if tree.find((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):  # type: ignore[arg-type]
            raise InputError("a template cannot load other files")
        variables = frozenset(meta.find_undeclared_variables(tree))
        fields = frozenset(path for path in _field_paths(tree) if path[0] in variables)
        return Template(variables, fields, _sandbox.from_string(tree))
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"bad template, in its line {error.lineno}: {error.message}") from None
    except (RecursionError, SyntaxError):
        raise InputError("bad template: nested too deeply") from None


def condition_template(expression: str | bool) -> Template:
    """Renders to nothing when the expression is false. It may be written in `{{ }}` or bare."""
    bare = str(expression).strip()
    if bare.startswith("{{") and bare.endswith("}}"):
        bare = bare[2:-2]
    return prompt_template(f"{{% if {bare} %}}true{{% endif %}}")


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
