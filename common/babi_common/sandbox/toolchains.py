"""Finds what the programs on PATH need in order to run, and no more of the folders around them."""

import functools
import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from babi_common.sandbox.paths import user_folder, within

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/nix/store")

# What lies beside `bin` or `shims` in a prefix, a virtual environment or a version manager.
# The entire prefix is never shown: ~/.cargo and ~/.local also hold credentials.
_PARTS = (
    *("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"),
    *("shims", "versions", "version", "plugins", "installs", "pyenv.d", "rbenv.d"),
    *("Cellar", "opt"),
)
_PARTS_BY_PROGRAM = {
    "go": ("pkg", "src", "go.env", "VERSION", "go"),
    "mvn": ("boot", "conf"),
    "volta": ("tools", "layout.v3", "layout.v4"),
    "java": ("conf", "jmods", "release"),
    "conda": ("conda-meta", "condabin", "ssl"),
}


_NOWHERE = Path(os.devnull)
_VERSIONS = {"installs": "*/*", "versions": "*", ".rustup": "toolchains/*"}
_CERTIFICATES = re.compile(r"SSL_CERT_\w+|\w+_CA_(BUNDLE|CERTS)|PIP_CERT|GIT_SSL_CAINFO")
_NAMED_BY = ("JAVA_HOME", "GOROOT", "VIRTUAL_ENV", "CONDA_PREFIX")
"""Programs find these by the variable, so they need not be on PATH."""


def toolchains(search_path: str, levels: Sequence[Path]) -> set[Path]:
    """`levels` are the folders from the repository's top down to the workspace."""
    workspace = levels[-1]
    # `uv run` deletes a virtual environment whose Python it cannot find, wherever that lies.
    found = {user_folder("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python")}
    entries = search_path.split(os.pathsep)
    entries += [f"{os.environ[name]}/bin" for name in _NAMED_BY if os.environ.get(name)]
    entries += [f"{level}/{name}/bin" for level in levels for name in (".venv", "venv")]
    for entry in dict.fromkeys(map(os.path.normpath, filter(os.path.isabs, entries))):
        if not os.path.isdir(entry):
            continue
        if within(entry, levels[0]) or within(os.path.realpath(entry), levels[0]):
            found.update(_interpreter(Path(entry, "python"), levels[0]))
        elif not within(entry, *SYSTEM) or entry == "/usr/local/bin":
            changed = os.stat(entry).st_mtime_ns
            # Few entries lead into a workspace, so the trials of a bench share one answer.
            leads_in = any(within(place, workspace) for place in _linked_folders(entry, changed))
            found.update(_needs(entry, workspace if leads_in else _NOWHERE, changed))
    if any(path.name == "bin" and os.path.exists(f"{path}/rustup") for path in found):
        found.add(user_folder("RUSTUP_HOME", ".rustup"))
    found |= _managed_installations()
    return found.union(*(_linked_versions(path, workspace) for path in found))


def _linked_versions(folder: Path, workspace: Path) -> Iterator[Path]:
    """A manager's version can be a link to an installation elsewhere, as after `mise link`."""
    if pattern := _VERSIONS.get(folder.name):
        for version in filter(os.path.islink, glob.glob(f"{glob.escape(str(folder))}/{pattern}")):
            for target in _hops(Path(version)):
                if within(target, workspace):
                    break
                if not within(target, folder, *SYSTEM) and os.path.isdir(target / "bin"):
                    yield from _installation(target / "bin")


def _managed_installations() -> set[Path]:
    """Where tools keep programs that they pick for each project, and that are not on PATH."""
    data = user_folder("XDG_DATA_HOME", ".local/share")
    state, cache = user_folder("XDG_STATE_HOME", ".local/state"), _user_cache()
    mise = os.environ.get("MISE_DATA_DIR") or f"{data}/mise"
    mise_state = os.environ.get("MISE_STATE_DIR") or f"{state}/mise"
    places = [f"{mise}/installs", f"{mise}/plugins", f"{mise_state}/trusted-configs"]
    places += [f"{data}/virtualenvs", f"{cache}/pypoetry/virtualenvs"]
    return {Path(place) for place in places if os.path.isabs(place) and os.path.isdir(place)}


def moved_caches(above: Sequence[Path]) -> dict[str, str]:
    """Variables for tools that would write at the project's top, where a subfolder cannot."""
    moved = {"RUFF_CACHE_DIR": "/tmp/.cache/ruff", "MYPY_CACHE_DIR": "/tmp/.cache/mypy"}
    if any(os.path.exists(folder / "Cargo.toml") for folder in above):
        moved["CARGO_TARGET_DIR"] = "/tmp/.cache/cargo-target"
    return moved if above else {}


def network_files() -> set[Path]:
    """What a connection needs: the resolver's settings, and a company's own certificates."""
    named = [value for name, value in os.environ.items() if _CERTIFICATES.fullmatch(name)]
    return {Path("/etc/resolv.conf").resolve(), *map(Path, filter(os.path.isabs, named))}


def package_caches() -> set[Path]:
    """What a build needs when it is offline. With the network it needs a cache it can write."""
    home, cargo, cache = Path.home(), user_folder("CARGO_HOME", ".cargo"), _user_cache()
    places = [f"{cargo}/registry", f"{cargo}/git", f"{user_folder('GOPATH', 'go')}/pkg/mod"]
    places += [f"{home}/{name}" for name in (".m2/repository", ".m2/wrapper", ".nuget/packages")]
    places += [f"{cache}/{name}" for name in ("node/corepack", "ms-playwright", "pre-commit")]
    return {Path(place) for place in places if os.path.isdir(place)}


def _user_cache() -> Path:
    return user_folder("XDG_CACHE_HOME", ".cache")


@functools.lru_cache(maxsize=256)
def built_in_suites(folder: Path) -> list[Path]:
    """The checks and solutions of each Babi that is installed in a folder of libraries."""
    prefixes = {"lib": [""], "versions": ["*/lib/"], "python": ["*/lib/"], "installs": ["*/*/lib/"]}
    patterns = [f"{prefix}python*/*-packages" for prefix in prefixes.get(folder.name, [])]
    return [found for each in patterns for found in folder.glob(f"{each}/babi_bench/suites/coding")]


@functools.lru_cache(maxsize=256)
def _linked_folders(programs: str, _changed: int) -> set[str]:
    """Each folder that the links in a PATH entry pass through, and that of a Python there."""
    links = [target for link in _links_in(programs) for target in _hops(link)]
    links += [
        target for folder in {link.parent for link in links} for target in _hops(folder / "python")
    ]
    folders = {str(link.parent) for link in links}
    return folders | {os.path.realpath(p) for f in folders for p in (f, os.path.dirname(f))}


def _links_in(folder: str) -> list[Path]:
    try:
        return [Path(item) for item in os.scandir(folder) if item.is_symlink()]
    except OSError:
        return []


@functools.lru_cache(maxsize=256)
def _needs(programs: str, workspace: Path, _changed: int) -> frozenset[Path]:
    """A PATH entry's installation, and those that its links lead to, as uv's and pipx's do."""
    entry = Path(programs)
    found = set(_installation(entry))
    seen = {entry}
    for link in _links_in(programs):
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
