"""Tells whether a trial changed what the agent keeps in memory, such as a module's dictionary.

If so, the next trial gets a new fork of the process as it was after the import. A fork costs more
than a trial of a small agent, so an unchanged worker is used again. Whatever cannot be seen
through, such as a database connection or a library that is not known here, counts as changed.
"""

from __future__ import annotations

import gc
import operator
import sys
import sysconfig
import types
from functools import cache, partial
from itertools import chain
from typing import Any

from babi_bench.contestants.own.project import Heap, file_of, is_a, is_users, users_modules

MAX_OBJECTS = 20_000
"""Past this, comparing costs as much as a fork."""

# These libraries keep a conversation only in objects, which the walk below reaches.
_KNOWN_PACKAGES = """
    langchain langchain_core langchain_openai langchain_anthropic langgraph langsmith pydantic_ai
    agents openai anthropic dashscope httpx httpx2 requests pydantic pydantic_core dotenv yaml
    pydantic_settings typing_extensions annotated_types
""".split()  # noqa: SIM905
# Values, and objects that change only their own caches and connections.
_CONSTANT = """
    builtins.NoneType builtins.int builtins.float builtins.complex builtins.str builtins.bytes
    builtins.range builtins.code builtins.ellipsis builtins.getset_descriptor enum.Enum re.Pattern
    builtins.member_descriptor decimal.Decimal datetime.date datetime.time datetime.timedelta
    datetime.tzinfo pathlib.PurePath types.GenericAlias types.UnionType typing._Final typing.Union
    typing.TypeVar _thread.lock _thread.RLock _contextvars.ContextVar os._Environ logging.Logger
    _abc._abc_data _collections._tuplegetter openai.BaseClient anthropic.BaseClient
    httpx.BaseClient httpx2.BaseClient langchain_core.Runnable langgraph.StateGraph
    pydantic_ai.AbstractAgent pydantic_ai.Model pydantic_ai.Provider pydantic_ai.AbstractToolset
    pydantic_ai.Tool agents.FunctionTool agents.Model
""".split()  # noqa: SIM905
# A graph or a model can hold one of these out of sight.
_STORES = """
    langgraph.BaseCheckpointSaver langgraph.BaseStore langgraph.BaseCache langchain_core.BaseCache
    langchain_core.BaseChatMessageHistory langchain_core.VectorStore
""".split()  # noqa: SIM905
# Types written in C whose entire state is the objects that they refer to.
_CONTAINERS = """
    object dict list tuple set frozenset deque defaultdict OrderedDict SimpleNamespace cell method
    builtin_function_or_method partial property staticmethod classmethod mappingproxy Generic
    _lru_cache_wrapper
""".split()  # noqa: SIM905
_WRITTEN_IN_C = (types.WrapperDescriptorType, types.MethodDescriptorType, types.BuiltinFunctionType)


class _CannotSeeError(Exception):
    pass


class State:
    def __init__(self, heap: Heap) -> None:
        self._mappings: list[Any] = []
        self._others: list[Any] = []
        self._before: tuple[list[int], list[Any]] | None = None
        self._modules = set(sys.modules)
        pending, seen = _roots(heap), dict[int, Any]()
        try:
            while pending and len(seen) + len(pending) < MAX_OBJECTS:
                if id(value := pending.pop()) not in seen:
                    seen[id(value)] = value
                    pending += self._watch(value)
        except _CannotSeeError:
            return
        self._before = None if pending else self._contents()

    def has_changed(self) -> bool:
        if self._before is None:
            return True
        if len(sys.modules) != len(self._modules):
            new = set(sys.modules) - self._modules
            if any(is_users(file_of(sys.modules.get(name))) for name in new):
                return True
            self._modules = set(sys.modules)
        (old_sizes, old), (sizes, now) = self._before, self._contents()
        return sizes != old_sizes or not all(map(operator.is_, now, old))

    def _contents(self) -> tuple[list[int], list[Any]]:
        groups = [*map(list, self._mappings), *(list(m.values()) for m in self._mappings)]
        groups += map(gc.get_referents, self._others)
        return list(map(len, groups)), list(chain.from_iterable(groups))

    def _watch(self, value: Any) -> list[Any]:
        """Returns what it refers to, which is watched in turn."""
        is_definition = is_a(value, "builtins.module", "builtins.type", "builtins.function")
        if not _is_users(value if is_definition else type(value)):
            if is_definition or is_a(value, *_CONSTANT):
                return []
        elif is_a(value, "builtins.function"):
            return [vars(value), value.__closure__, value.__defaults__, value.__kwdefaults__]
        elif is_definition:
            self._mappings.append(names := vars(value))
            return [item for name, item in names.items() if not name.startswith("__")]
        kind: Any = type(value)
        if not (_is_transparent(kind) or is_a(value, "enum.Enum")):
            raise _CannotSeeError
        if isinstance(value, dict):  # Its keys are not always among its referents.
            self._mappings.append(value)
        self._others.append(value)
        return gc.get_referents(value)


def _roots(heap: Heap) -> list[Any]:
    """With the user's closures and instances, which only a framework may refer to."""
    roots = [*users_modules(), *heap.of(*_STORES)]
    roots += [f for f in heap.by_type[types.FunctionType] if is_users(f.__code__.co_filename)]
    for made in heap.by_type.get(partial, ()):
        if is_a(made.func, "builtins.function") and is_users(made.func.__code__.co_filename):
            roots.append(made)
    for kind, instances in heap.by_type.items():
        if is_users(file_of(sys.modules.get(str(kind.__module__)))):
            roots += instances
    return roots


def _is_users(definition: Any) -> bool:
    """Of a module, a class or a function. It raises for one of an unknown library."""
    if isinstance(definition, types.ModuleType):
        name, path = definition.__name__, file_of(definition)
    elif isinstance(definition, types.FunctionType):
        name, path = str(definition.__globals__.get("__name__")), definition.__code__.co_filename
    else:
        name = str(definition.__module__)
        path = file_of(sys.modules.get(name))
    if is_users(path):
        return True
    is_library = "-packages/" in path or not path.startswith(("<", _standard_library()))
    if path and is_library and name.partition(".")[0] not in (*_KNOWN_PACKAGES, "babi_bench"):
        raise _CannotSeeError
    return False


@cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib")


@cache
def _is_transparent(kind: type) -> bool:
    return all(
        base.__name__ in _CONTAINERS
        or not any(isinstance(member, _WRITTEN_IN_C) for member in vars(base).values())
        for base in kind.__mro__
    )
