"""Finds what the programs on PATH need in order to run, and no more of the folders around them."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from babi_common.sandbox.paths import within

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/nix/store")

# What lies beside `bin` or `shims` in a prefix, a virtual environment or a version manager.
# The entire prefix is never shown: ~/.cargo and ~/.local also hold credentials.
_PARTS = (
    *("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"),
    *("shims", "versions", "version", "plugins", "installs", "pyenv.d", "rbenv.d"),
    *("Cellar", "opt"),
)
_PARTS_BY_PROGRAM = {
    "go": ("pkg", "src", "go.env", "VERSION"),
    "java": ("conf", "jmods", "release"),
    "conda": ("conda-meta", "condabin", "ssl"),
}


def toolchains(search_path: str, workspace: Path) -> set[Path]:
    # `uv run` deletes a virtual environment whose Python it cannot find, wherever that lies.
    found = {_folder("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python")}
    entries = [Path(os.path.normpath(e)) for e in search_path.split(os.pathsep) if os.path.isabs(e)]
    for entry in dict.fromkeys([*entries, workspace / ".venv/bin", workspace / "venv/bin"]):
        if not os.path.isdir(entry):
            continue
        if entry.is_relative_to(workspace) or entry.resolve().is_relative_to(workspace):
            found.update(_interpreter(entry / "python", workspace))
        elif not within(entry, *SYSTEM) or entry == Path("/usr/local/bin"):
            found.update(_needs(entry, workspace, entry.stat().st_mtime_ns))
    if any(path.name == "bin" and os.path.exists(path / "rustup") for path in found):
        found.add(_folder("RUSTUP_HOME", ".rustup"))
    return found


def package_caches() -> set[Path]:
    """What a build needs when it is offline. With the network it needs a cache it can write."""
    cargo = _folder("CARGO_HOME", ".cargo")
    return {cargo / "registry", cargo / "git", _folder("GOPATH", "go") / "pkg/mod"}


@functools.lru_cache(maxsize=256)
def built_in_suites(folder: Path) -> list[Path]:
    """The checks and solutions of each Babi that is installed in a folder of libraries."""
    prefixes = {"lib": [""], "versions": ["*/lib/"], "python": ["*/lib/"], "installs": ["*/*/lib/"]}
    patterns = [f"{prefix}python*/*-packages" for prefix in prefixes.get(folder.name, [])]
    return [found for each in patterns for found in folder.glob(f"{each}/babi_bench/suites/coding")]


def _folder(variable: str, in_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / in_home).absolute()


@functools.lru_cache(maxsize=256)
def _needs(entry: Path, workspace: Path, _changed: int) -> frozenset[Path]:
    """A PATH entry's installation, and those that its links lead to, as uv's and pipx's do."""
    found = set(_installation(entry))
    try:
        links = [Path(item) for item in os.scandir(entry) if item.is_symlink()]
    except OSError:
        return frozenset()
    seen = {entry}
    for link in links:
        for target in _hops(link):
            if target.is_relative_to(workspace):
                break
            if within(target, *SYSTEM) or target.parent in seen or not os.path.isfile(target):
                continue
            if target.parent.name == "bin":
                seen.add(target.parent)
                found.update(_installation(target.parent))
                found.update(_interpreter(target.parent / "python", workspace))
            elif os.access(target, os.X_OK):
                found.add(target)
    return frozenset(found)


def _interpreter(python: Path, workspace: Path) -> Iterator[Path]:
    """The Python behind a virtual environment. The agent may have made the link, so it must
    lead to a real installation, out of the agent's reach."""
    for target in _hops(python):
        prefix = target.parent.parent
        ours = prefix.is_relative_to(workspace) or prefix.resolve().is_relative_to(workspace)
        if not ours and not within(target, *SYSTEM) and any(prefix.glob("lib/py*/os.py")):
            yield from _installation(target.parent)


def _installation(programs: Path) -> Iterator[Path]:
    yield programs
    prefix = programs.parent
    if programs.name not in ("bin", "shims") or prefix == Path.home():
        return
    parts = ["lib"] if prefix.name == ".local" else [*_PARTS]
    for program, more in _PARTS_BY_PROGRAM.items():
        if prefix.name != ".local" and os.path.exists(programs / program):
            parts += more
    yield from (prefix / part for part in parts if os.path.exists(prefix / part))


def _hops(link: Path) -> Iterator[Path]:
    """Each place that a chain of links passes through."""
    for _ in range(10):
        if not os.path.islink(link):
            return
        link = Path(os.path.normpath(link.parent / link.readlink()))
        yield link
