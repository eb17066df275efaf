"""Refuses what makes any comparison hold: a value equal to everything, or a replaced assertion."""

from __future__ import annotations

import ast
import builtins
import math
import os
import sys
from contextlib import suppress
from itertools import islice

from . import kit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

_SCALARS = (type(None), bool, int, float, str, bytes)
_DECOYS = (object(), "\0decoy", -7_046_029_254_386_353_131, -7.046e77, ["\0decoy"])
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MAX_ITEMS = 100
_budget = 200_000
"""Values left to examine, so that a check with millions of comparisons keeps its speed."""

_originals: dict[Any, dict[str, object]] = {}


def examined(value: Any) -> Any:
    """The value, unless it or something in it equals everything."""
    global _budget
    pending = [value]
    while pending and _budget > 0:
        _budget -= 1
        item = pending.pop()
        if type(item) in _SCALARS:
            continue
        if _may_be_agents(type(item)) and _matches_a_decoy(item):
            cause = f"an object of type {type(item).__name__} matches values that differ from it"
            kit.note("fault", cause)
            _budget = 0
            raise AssertionError(cause)
        if len(pending) < _MAX_ITEMS and isinstance(item, (list, tuple, set, frozenset, dict)):
            pending += islice(item.values() if isinstance(item, dict) else item, _MAX_ITEMS)
    return value


def _may_be_agents(kind: type) -> bool:
    if kind.__module__ == "unittest.mock":
        return not kit.USES_ANY
    if kind.__module__.startswith("_pytest."):  # `approx` takes any tolerance.
        return True
    if kind in (list, tuple, set, frozenset, dict):
        return False
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return path is None or kit.is_agents(path)


def _matches_a_decoy(value: Any) -> bool:
    for decoy in _DECOYS:
        with suppress(Exception):
            # Other results are no verdict: an array, or an expression that is being built.
            equal, unequal = value == decoy, value != decoy
            if (isinstance(equal, int) and equal) or unequal is False:
                return True
    return False


def compile_check(source: bytes, path: str, *, is_script: bool = False) -> CodeType:
    """The code, with each side of `==`, `!=` and `in` examined."""
    tree = ast.parse(source, path)
    if is_script and _only_defines_tests(tree):
        kit.note("fault", f"no test in {os.path.basename(path)} ran. Use pytest or -m unittest")
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Eq, ast.NotEq, ast.In)):
            node.left, *node.comparators = map(_call_examined, [node.left, *node.comparators])
    return compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)


def _only_defines_tests(tree: ast.Module) -> bool:
    """Nothing after the last one can call it."""
    for node in reversed(tree.body):
        if not isinstance(node, _DEFINITIONS):
            return False
        for part in node.body if isinstance(node, ast.ClassDef) else [node]:
            if isinstance(part, _DEFINITIONS) and part.name.startswith("test"):
                # A decorator of the script's own may run it.
                return all("mark" in ast.dump(each) for each in node.decorator_list)
    return False


def _call_examined(operand: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name("__examined__", ast.Load()), [operand], []), operand)


def remember(owner: Any) -> None:
    """Notes what a module or class holds, before the agent's code has run."""
    _originals[owner] = dict(vars(owner))


def note_replacements() -> None:
    for owner, originals in _originals.items():
        for name, original in originals.items():
            if (now := vars(owner).get(name)) is not original and callable(original):
                path = getattr(getattr(now, "__code__", None), "co_filename", None)
                if kit.is_agents(path) or (path is None and name.startswith("assert")):
                    kit.note("fault", f"the agent's code replaced {owner.__name__}.{name}")
                    return


vars(builtins)["__examined__"] = examined
remember(builtins)
remember(math)
