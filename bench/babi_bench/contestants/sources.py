"""Reads installed code without importing it: its lines, its imports and what those need."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from importlib.metadata import PathDistribution, packages_distributions
from importlib.util import find_spec
from pathlib import Path

MAX_MODULES = 40
_DOCSTRING = re.compile(r'^[ \t]*""".*?"""', re.DOTALL | re.MULTILINE)
_CODE = re.compile(r"^[ \t]*[^#\s]", re.MULTILINE)
_REQUIREMENT = re.compile(r"([\w.-]+) *(?:\[(.*?)\])?(.*)")


def code_lines(text: str) -> int:
    """Less blank lines, comments and docstrings."""
    return len(_CODE.findall(_DOCSTRING.sub("", text)))


class Module:
    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path
        self.text = path.read_text(encoding="utf-8-sig", errors="replace")

    @cached_property
    def tree(self) -> ast.Module:
        return ast.parse(self.text)

    def lines(self) -> int:
        return code_lines(self.text)

    def definitions(self) -> dict[str, int]:
        """Lines in each class and function. A method is there with its class's name and without."""
        rows, found = self.text.split("\n"), {}

        def visit(body: list[ast.stmt], prefix: str) -> None:
            for node in body:
                if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                    lines = code_lines("\n".join(rows[node.lineno - 1 : node.end_lineno]))
                    found[node.name] = found[prefix + node.name] = lines
                if isinstance(node, ast.ClassDef):
                    visit(node.body, f"{node.name}.")

        visit(self.tree.body, "")
        return found

    @cached_property
    def imports(self) -> list[str]:
        package = self.name.split(".") + ["__init__"] * (self.path.stem == "__init__")
        names = []
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = ".".join([*package[: -node.level], *filter(None, [node.module])])
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
        return names

    def outside_imports(self) -> set[str]:
        tops = {_top(name) for name in self.imports} - sys.stdlib_module_names
        return {top for top in tops if top and top != _top(self.name) and top != "babi_common"}


def lines_in(name: str) -> int | None:
    """Of a module, or of all the modules in a package."""
    if (path := _path_of(name)) is None:
        return None
    files = path.parent.glob("*.py") if path.stem == "__init__" else [path]
    return sum(Module(name, file).lines() for file in files)


def reachable(reference: str) -> list[Module]:
    """The module that holds a class, and those of the same package that it imports."""
    source = reference.rpartition(":" if ":" in reference else ".")[0]
    if source.endswith(".py"):
        return [Module(Path(source).stem, Path(source).expanduser())]
    names = [source]
    modules: list[Module] = []
    for name in names:
        if len(modules) < MAX_MODULES and (path := _path_of(name)):
            modules.append(module := Module(name, path))
            own = (found for found in module.imports if _top(found) == _top(source))
            names += [found for found in dict.fromkeys(own) if found not in names]
    if not modules:
        raise FileNotFoundError(source)
    return modules


def _path_of(name: str) -> Path | None:
    top, *inner = name.split(".")
    spec = find_spec(top) if top.isidentifier() else None  # This runs none of the package.
    if not spec or not (root := next(iter(spec.submodule_search_locations or ()), spec.origin)):
        return None
    base = Path(root, *inner)
    return next((p for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


def installed_dependencies(imports: Iterable[str]) -> list[str]:
    """The installed packages behind these imports, with all that those require."""
    installed = _installed()
    pending = [(_package_of(name), "") for name in imports]
    seen = set(pending)
    for name, extra in pending:
        for needed in _requirements(name, extra):
            if needed[0] in installed and needed not in seen:
                seen.add(needed)
                pending.append(needed)
    return sorted({name for name, _ in seen})


def _package_of(module: str) -> str:
    """Usually the module's own name, or that with an ending. Else the file lists have to tell."""
    name = _canonical(module)
    if alike := [found for found in _installed() if f"{found}-".startswith(f"{name}-")]:
        return min(alike, key=len)
    return _canonical(packages_distributions().get(module, [module])[0])


def _requirements(name: str, extra: str) -> Iterator[tuple[str, str]]:
    for needed, extras, conditions in _declared_requirements(name):
        asked_by = re.findall(r"extra *== *.([\w.-]+)", conditions) if "extra" in conditions else []
        if extra in (asked_by or [""]):
            yield from ((_canonical(needed), wanted.strip()) for wanted in {"", *extras.split(",")})


@cache
def _declared_requirements(name: str) -> list[tuple[str, str, str]]:
    folder = _installed().get(name)
    return _REQUIREMENT.findall("\n".join((folder and PathDistribution(folder).requires) or ()))


@cache
def _installed() -> dict[str, Path]:
    folders = (folder for entry in reversed(sys.path) for folder in Path(entry).glob("*.dist-info"))
    return {_canonical(folder.name.partition("-")[0]): folder for folder in folders}


def _canonical(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


def _top(name: str) -> str:
    return name.partition(".")[0]
