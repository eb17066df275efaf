"""A backend's size and packages, read from its source and from metadata. Nothing is imported."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import PathDistribution, packages_distributions
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from babi_bench.contestants.kinds import abilities
from babi_bench.contestants.naming import stock_reference
from babi_bench.runs.records import CodeSize, Contestant
from babi_common.backends import backend_reference
from babi_common.errors import InputError

MAX_MODULES = 40
_DOCSTRING = re.compile(r'^[ \t]*""".*?"""', re.DOTALL | re.MULTILINE)
_CODE = re.compile(r"^[ \t]*[^#\s]", re.MULTILINE)


def code_size(backend: str) -> CodeSize:
    """What cannot be read is unknown. Its worker says what is wrong with it."""
    try:
        lines, imports = _read_source(_source_of(backend_reference(backend)))
        return CodeSize(lines, _dependencies(imports))
    except (InputError, OSError, SyntaxError, ValueError, RecursionError):
        return CodeSize()


def supported_packages(contestant: Contestant) -> list[Requirement]:
    """Those of its framework, if it is a backend or a stock agent."""
    if not (can := abilities(contestant)).has_babi_tools:
        return []
    find = backend_reference if can.has_babi_recovery else stock_reference
    return framework_packages(find(contestant.agent.backend))


def framework_packages(reference: str) -> list[Requirement]:
    """`REQUIRES` in a class's module: its framework's own packages, with the supported ranges."""
    source = _source_of(reference)
    try:
        path = _file_of(source)
        for node in ast.parse(path.read_bytes()).body if path else ():
            match node:
                case ast.Assign([ast.Name("REQUIRES")], value):
                    return [Requirement(text) for text in ast.literal_eval(value)]
    except (OSError, SyntaxError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read REQUIRES, a list of requirements, in {source}: {error}"
        ) from None
    return []


def framework_dependencies(contestant: Contestant) -> list[str]:
    """Its framework's packages, with all that those require here."""
    try:
        found = supported_packages(contestant)
    except InputError:  # Its worker says what is wrong with it.
        return []
    return _with_requirements(
        [(canonicalize_name(each.name), extra) for each in found for extra in ("", *each.extras)]
    )


def _source_of(reference: str) -> str:
    return reference.rpartition(":" if ":" in reference else ".")[0]


def _file_of(source: str) -> Path | None:
    return Path(source).expanduser() if source.endswith(".py") else _path_of(source)


def _read_source(source: str) -> tuple[int, set[str]]:
    """The lines of a module and those that it imports from its package, and its other imports.

    Blank lines, comments and docstrings do not count.
    """
    first = Path(source).stem if source.endswith(".py") else source
    if not (path := _file_of(source)):
        raise FileNotFoundError(source)
    modules, lines, imports = [(first, path)], 0, set[str]()
    for name, path in modules:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        lines += len(_CODE.findall(_DOCSTRING.sub("", text)))
        for imported in _imports(name, path, text):
            if _top(imported) != _top(first):
                imports.add(_top(imported))
            elif (found := _path_of(imported)) and (imported, found) not in modules:
                modules += [(imported, found)] if len(modules) < MAX_MODULES else []
    return lines, imports - sys.stdlib_module_names - {"", "babi_common"}


def _imports(module: str, path: Path, text: str) -> Iterator[str]:
    package = [*module.split("."), "__init__"] if path.stem == "__init__" else module.split(".")
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ".".join([*package[: -node.level], *filter(None, [node.module])])
            yield from [base, *(f"{base}.{alias.name}" for alias in node.names)]


def _path_of(name: str) -> Path | None:
    top, *inner = name.split(".")
    spec = find_spec(top) if top.isidentifier() else None  # This runs none of the package.
    if not spec or not (root := next(iter(spec.submodule_search_locations or ()), spec.origin)):
        return None
    base = Path(root, *inner)
    return next((p for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


def _dependencies(imports: Iterable[str]) -> list[str]:
    """The installed packages behind these imports, with all that those require."""
    return _with_requirements([(_package_of(name), "") for name in imports])


def _with_requirements(pending: list[tuple[str, str]]) -> list[str]:
    """Takes packages, each with an extra or with none."""
    for package, extra in pending:
        for needed in _requirements(package):
            name = canonicalize_name(needed.name)
            if name in _installed() and (
                needed.marker is None or needed.marker.evaluate({"extra": extra})
            ):
                pending += {(name, wanted) for wanted in ("", *needed.extras)} - {*pending}
    return sorted({package for package, _ in pending})


def _package_of(module: str) -> str:
    """Usually the module's own name, or that with an ending. If not, the file lists tell."""
    name = canonicalize_name(module)
    if alike := [found for found in _installed() if f"{found}-".startswith(f"{name}-")]:
        return min(alike, key=len)
    return canonicalize_name(packages_distributions().get(module, [module])[0])


@cache
def _requirements(package: str) -> list[Requirement]:
    folder = _installed().get(package)
    return [Requirement(text) for text in (folder and PathDistribution(folder).requires) or ()]


@cache
def _installed() -> dict[str, Path]:
    folders = (folder for entry in reversed(sys.path) for folder in Path(entry).glob("*.dist-info"))
    return {canonicalize_name(folder.name.partition("-")[0]): folder for folder in folders}


def _top(name: str) -> str:
    return name.partition(".")[0]
