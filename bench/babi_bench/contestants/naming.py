"""Reads the contestants of a run from the command line's words."""

import os
import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from babi_bench.contestants.variables import NO_TELEMETRY, sdk_variables
from babi_bench.runs.records import SCRIPTED, Contestant
from babi_common import plugins
from babi_common.backends import BUILT_IN, backend_names, backend_reference
from babi_common.errors import InputError
from babi_common.settings import KEY_VARIABLES, AgentSpec, Keys
from babi_common.stock import ENTRY_POINT_GROUP

STOCK = ":stock"

_NAMED = re.compile(r"([\w.-]+)=(.*)", re.DOTALL)


def parse_contestants(
    backends: Sequence[str],
    commands: Sequence[str],
    models: Sequence[str],
    defaults: AgentSpec,
    *,
    stock: bool,
    others: Sequence[Contestant] = (),
) -> list[Contestant]:
    """Each of them on each model, unless it has its own. With none, every installed backend."""
    backends = list(backends or ([] if commands or others else backend_names()))
    defaults = replace(defaults, model=None)
    if stock:
        backends += [name + STOCK for name in stock_names() if name + STOCK not in backends]
    if not all(model.strip() for model in models):
        raise InputError("--model needs a name.")
    named = [parse_backend(text, defaults) for text in backends]
    named += [*(parse_command(text, defaults) for text in commands), *others]
    contestants, seen = [], Counter[str]()
    for number, model in enumerate(models or [SCRIPTED]):
        for each in named:
            if (own := each.agent.model) and number:
                continue
            name = f"{each.name}/{model}" if len(models) > 1 and not own else each.name
            seen[name] += 1
            name += f"#{seen[name]}" if seen[name] > 1 else ""
            agent = replace(each.agent, model=own or model)
            contestants.append(replace(each, name=name, agent=agent))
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


def parse_backend(text: str, defaults: AgentSpec) -> Contestant:
    name, *requirements = (part.strip() for part in text.split("@"))
    check_versions(requirements, f"--backend {text}: ")
    backend, is_stock = name.removesuffix(STOCK), name.endswith(STOCK)
    (stock_reference if is_stock else backend_reference)(backend)
    return Contestant(
        name=text,
        kind="stock" if is_stock else "backend",
        agent=replace(defaults, backend=backend),
        requirements=requirements,
    )


def check_versions(requirements: Sequence[str], lead: str = "") -> None:
    if requirements:
        from babi_bench.contestants.versions import read_wanted

        try:
            read_wanted(requirements)
        except InputError as error:
            raise InputError(f"{lead}{error.message}.") from None


def parse_command(text: str, defaults: AgentSpec) -> Contestant:
    named = _NAMED.fullmatch(text)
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


def parse_agent(text: str, defaults: AgentSpec, folder: Path, python: str | None) -> Contestant:
    """`folder` is where its path starts. `python` is as `find_python` gives it."""
    named = _NAMED.fullmatch(text.strip())
    source, _, last = (named[2] if named else text).strip().rpartition(":")
    attribute, *requirements = last.split("@")
    check_versions(requirements, f"The agent {text}: ")
    is_file = source.endswith(".py")
    names = attribute.split(".") + ([] if is_file else source.split("."))
    if not all(name.isidentifier() for name in names):
        raise InputError(
            f"The agent {text}: write FILE.py:NAME or PACKAGE.MODULE:NAME, as in support.py:graph."
        )
    project = folder
    if is_file:
        path = Path(os.path.abspath(folder / os.path.expanduser(source)))
        if not path.is_file():
            raise InputError(f"The agent {text}: there is no file {path}.")
        project = folder if folder in path.parents else path.parent
        source = str(path.relative_to(project))
    environments = (place / ".venv/bin/python" for place in (folder, Path.cwd(), project))
    return Contestant(
        name=named[1]
        if named
        else "@".join([Path(source).stem if is_file else source, *requirements]),
        requirements=requirements,
        kind="agent",
        agent=replace(defaults, backend="", model=None),
        target=f"{source}:{attribute}",
        project=str(project),
        python=python or str(next(filter(Path.exists, environments), sys.executable)),
    )


def find_python(text: str, folder: Path) -> str:
    """From a path, an environment's folder or a name. A link stays, since it is the environment."""
    path = folder / os.path.expanduser(text)
    path = path / "bin/python" if path.is_dir() else path
    if not (found := shutil.which(path) or ("/" not in text and shutil.which(text))):
        raise InputError(f"There is no Python at {text}. Give a path such as .venv/bin/python.")
    return os.path.abspath(found)


def check_variable(text: str, keys: Keys) -> str:
    """One of `--env`, which is never quoted complete, since it may hold a secret."""
    name, has_value, _ = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in text:
        raise InputError("A variable is given as NAME or NAME=VALUE, such as SHOP_KEY.")
    if name in sdk_variables("") | NO_TELEMETRY:
        raise InputError(f"Babi sets {name} for each contestant, so it cannot be passed on.")
    if has_value:
        return text
    for_tools = KEY_VARIABLES["github"], KEY_VARIABLES["tavily"]
    if name in keys.by_variable() and name not in for_tools:
        raise InputError(
            f"{name} is a provider's key, which only Babi's model server uses. If the agent must "
            f"find the variable, write {name}=unused."
        )
    if name not in os.environ:
        raise InputError(f"The variable {name} is to be passed on, but it is not set.")
    return text
