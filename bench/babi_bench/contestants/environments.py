"""Other package versions for a contestant, resolved and installed by uv."""

import asyncio
import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from babi_common.errors import InputError

DISTRIBUTION = "babi-harness"


def package_names(requirements: Sequence[str]) -> list[str]:
    return [canonicalize_name(Requirement(text).name) for text in requirements]


async def packages_for(requirements: Sequence[str], home: Path, python: str | None) -> Path:
    """A folder with the versions asked for, and with only those others that must change too.

    Everything else stays as installed, so that a difference has as few causes as possible.
    `python` is the user's own, for an agent that does not run in Babi's.
    """
    uv = partial(_uv, requirements, python or sys.executable)
    # The needed packages go by name alone, since a lower bound would forbid any older version.
    if python in (None, sys.executable):
        installed = {_pin(f"{found.name}=={found.version}") for found in metadata.distributions()}
        declared = map(Requirement, metadata.requires(DISTRIBUTION) or ())
        needed = [f"{r.name}[{','.join(r.extras)}]" for r in declared if r.marker is None]
    else:
        # Those installed from a folder or a URL are listed in another form, and stay as they are.
        installed = set(map(_pin, re.findall(r"^[\w.-]+==\S+$", await uv("freeze"), re.MULTILINE)))
        needed = [pin.partition("==")[0] for pin in installed]
    key = repr((sys.version, python, sorted(installed), list(requirements)))
    folder = home / "environments" / hashlib.sha256(key.encode()).hexdigest()[:16]
    if folder.is_dir():
        return folder
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as building:
        wanted, pins, packages = (Path(building, name) for name in ("wanted.in", "pins.txt", "new"))
        wanted.write_text("\n".join([*needed, *requirements]))
        pins.write_text("\n".join(installed))  # uv keeps what its output file holds, if it can.
        await uv("compile", wanted, "--no-header", "--no-annotate", "-o", pins)
        packages.mkdir()
        if changed := {_pin(line) for line in pins.read_text().splitlines()} - installed:
            await uv("install", "--no-deps", "--compile-bytecode", "--target", packages, *changed)
        if not folder.is_dir():
            os.rename(packages, folder)
    return folder


def _pin(line: str) -> str:
    name, equals, version = line.partition("==")
    return f"{canonicalize_name(name)}{equals}{version}"


async def _uv(requirements: Sequence[str], python: str, *arguments: str | Path) -> str:
    uv = shutil.which("uv")
    if uv is None:
        raise InputError("A contestant with other package versions needs uv: `pip install uv`.")
    process = await asyncio.create_subprocess_exec(
        *(uv, "pip", *arguments, "--quiet", "--python", python),
        cwd=tempfile.gettempdir(),  # Not where a cloned project's uv.toml could name an index.
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    output, complaint = await process.communicate()
    if process.returncode:
        said = complaint.decode(errors="replace").strip()
        raise InputError(f"uv cannot install {' '.join(requirements)}:\n{said}")
    return output.decode()
