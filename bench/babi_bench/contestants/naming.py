"""Reads the contestants of a run from the command line's words."""

import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from babi_bench.runs.records import Contestant
from babi_common import plugins
from babi_common.backends import BUILT_IN, backend_names, backend_reference
from babi_common.errors import InputError
from babi_common.settings import AgentSpec
from babi_common.stock import ENTRY_POINT_GROUP

SCRIPTED = "scripted"
STOCK = ":stock"

_NAMED_COMMAND = re.compile(r"([\w.-]+)=(.*)", re.DOTALL)


def parse_contestants(
    backends: Sequence[str],
    commands: Sequence[str],
    models: Sequence[str],
    defaults: AgentSpec,
    *,
    stock: bool,
) -> list[Contestant]:
    """Each backend and command on each model. With neither, every installed backend."""
    backends = list(backends or ([] if commands else backend_names()))
    if stock:
        backends += [name + STOCK for name in stock_names() if name + STOCK not in backends]
    if not all(model.strip() for model in models):
        raise InputError("--model needs a name.")
    named = [_backend(text, defaults) for text in backends]
    named += [_command(text, defaults) for text in commands]
    contestants, seen = [], Counter[str]()
    for model in models or [SCRIPTED]:
        for each in named:
            name = f"{each.name}/{model}" if len(models) > 1 else each.name
            seen[name] += 1
            name += f"#{seen[name]}" if seen[name] > 1 else ""
            contestants.append(replace(each, name=name, agent=replace(each.agent, model=model)))
    return contestants


def stock_names() -> list[str]:
    """The frameworks that have a stock agent, the built-in ones first."""
    names = plugins.registered(ENTRY_POINT_GROUP)
    return [name for name in BUILT_IN if name in names] + sorted(names.keys() - BUILT_IN)


def stock_reference(name: str) -> str:
    """Where its class is. `name` is a registered name or already `module:Class`."""
    if ":" in name:
        return name
    if name not in stock_names():
        raise InputError(f"{name} has no stock agent. These have: {', '.join(stock_names())}.")
    return plugins.registered(ENTRY_POINT_GROUP)[name]


def _backend(text: str, defaults: AgentSpec) -> Contestant:
    name, *requirements = (part.strip() for part in text.split("@"))
    if not all(map(_is_package_and_version, requirements)):
        raise InputError(
            f"--backend {text}: after `@` comes a package and its version, as in "
            "langgraph@langgraph==1.2.0."
        )
    backend, is_stock = name.removesuffix(STOCK), name.endswith(STOCK)
    (stock_reference if is_stock else backend_reference)(backend)
    return Contestant(
        name=text,
        kind="stock" if is_stock else "backend",
        agent=replace(defaults, backend=backend),
        requirements=requirements,
    )


def _is_package_and_version(text: str) -> bool:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return False
    return bool(requirement.specifier) and requirement.marker is None


def _command(text: str, defaults: AgentSpec) -> Contestant:
    named = _NAMED_COMMAND.fullmatch(text)
    try:
        words = shlex.split(named[2] if named else text)
    except ValueError as error:
        raise InputError(f"--command {text}: {error}") from None
    program = shutil.which(os.path.expanduser(words[0])) if words else None
    if program is None:
        raise InputError(
            f"--command {text}: there is no such program. Write NAME=PROGRAM ARGUMENTS; no shell "
            "reads it."
        )
    # A command starts in the trial's workspace, where a relative path would mean something else.
    line = shlex.join([os.path.abspath(program), *words[1:]])
    name = named[1] if named else os.path.basename(program)
    return Contestant(name=name, kind="command", command=line, agent=replace(defaults, backend=""))
