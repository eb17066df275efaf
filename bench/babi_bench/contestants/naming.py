"""Reads the contestants of a run from the command line's words."""

import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from babi_bench.contestants.stock import stock_names
from babi_bench.runs.records import Contestant
from babi_common.backends import backend_names, backend_reference
from babi_common.errors import InputError

SCRIPTED = "scripted"
STOCK = ":stock"

_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*(\[[\w,-]+\])?(===|[=~!<>]=|[<>])[\w.*+!,=~<>-]+")
_NAMED_COMMAND = re.compile(r"([\w.-]+)=(.*)", re.DOTALL)


def parse_contestants(
    backends: Sequence[str], commands: Sequence[str], models: Sequence[str], *, stock: bool
) -> list[Contestant]:
    """Each backend and command on each model. With neither, every installed backend."""
    backends = list(backends or ([] if commands else backend_names()))
    if stock:
        backends += [name + STOCK for name in stock_names() if name + STOCK not in backends]
    if not all(model.strip() for model in models):
        raise InputError("--model needs a name.")
    agents = [*map(_backend, backends), *map(_command, commands)]
    contestants, seen = [], Counter[str]()
    for model in models or [SCRIPTED]:
        for agent in agents:
            name = f"{agent.name}/{model}" if len(models) > 1 else agent.name
            seen[name] += 1
            name += f"#{seen[name]}" if seen[name] > 1 else ""
            contestants.append(replace(agent, name=name, model=model))
    return contestants


def _backend(text: str) -> Contestant:
    name, *requirements = (part.strip() for part in text.split("@"))
    for requirement in requirements:
        if not _REQUIREMENT.fullmatch(requirement):
            raise InputError(
                f"--backend {text}: after `@` comes a package and its version, as in "
                "langgraph@langgraph==1.2.0."
            )
    found = Contestant(name=text, kind="backend", backend=name, model="", requirements=requirements)
    if not name.endswith(STOCK):
        backend_reference(name)
        return found
    if (name := name.removesuffix(STOCK)) not in stock_names():
        raise InputError(f"{name} has no stock agent. These have: {', '.join(stock_names())}.")
    return replace(found, kind="stock", backend=name)


def _command(text: str) -> Contestant:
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
    return Contestant(name=name, kind="command", backend=line, model="")
