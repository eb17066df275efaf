"""Other package versions for a contestant, resolved and installed by uv.

They go in a folder that comes first on its workers' path, which holds only what differs from the
installed packages.
"""

import asyncio
import hashlib
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from babi_bench.contestants.kinds import abilities
from babi_bench.contestants.naming import stock_names, stock_reference
from babi_bench.contestants.sources import framework_packages, supported_packages
from babi_bench.contestants.versions import package_name, read_wanted
from babi_bench.runs.records import Contestant
from babi_common.errors import InputError

DISTRIBUTION = "babi-harness"
SHARED_CLIENT = Requirement("openai>=3.6,<4")
"""What a backend on a framework needs beside it."""
TRACING = Requirement("opentelemetry-sdk")
"""For the probes. It works only with the API of its own version, which a framework may bring."""

Versions = dict[str, str]


class Environment:
    def __init__(self, contestant: Contestant) -> None:
        self._contestant, self._can = contestant, abilities(contestant)
        self._python = contestant.python or sys.executable
        self._wanted = read_wanted(contestant.requirements)
        self._installed: Versions = {}
        self._supported = supported_packages(contestant)

    @property
    def names(self) -> list[str]:
        """Of the packages whose versions a report must show."""
        return [*map(package_name, [*self._wanted.pins, *self._wanted.dated, *self._supported])]

    async def install(self, home: Path) -> Path:
        """Its folder. Once that is there, no network is needed."""
        self._installed = await self._read_installed()
        day = self._wanted.day
        is_over = day and day < datetime.now(UTC).date()
        asked = self._contestant.kind, self._contestant.requirements, is_over
        key = repr((sys.version, self._python, sorted(self._installed.items()), asked))
        key += repr([*map(str, self._supported)])
        folder = home / "environments" / hashlib.sha256(key.encode()).hexdigest()[:16]
        if folder.is_dir():
            return folder
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as building:
            self._scratch, packages = Path(building), Path(building, "new")
            versions = await self._resolve()
            packages.mkdir()
            if changed := _pins(dict(versions.items() - self._installed.items())):
                target = "--no-deps", "--compile-bytecode", "--target", packages
                await self._uv("install", *target, *changed)
            try:
                packages.rename(folder)
            except OSError:
                if not folder.is_dir():  # If it is, another bench has just made the same.
                    raise
        return folder

    async def _read_installed(self) -> Versions:
        if self._python != sys.executable:
            # Those installed from a folder or a URL are listed in another form, and stay.
            return _versions(await self._uv("freeze"))
        found = reversed([*metadata.distributions()])
        return {canonicalize_name(each.name): each.version for each in found}

    async def _resolve(self) -> Versions:
        wanted, is_own = self._wanted, self._python != sys.executable
        pins = [*map(str, wanted.pins)]
        self._require_supported(_versions("\n".join(pins)), "It")
        if dated := await self._dated():
            # By itself, so that nothing else holds the framework's dependencies at later versions.
            day, framework, options = dated
            roots = [*map(_without_version, framework), *pins]
            roots += [str(TRACING)] if self._can.has_babi_tools else []
            versions = await self._compile(roots, {}, "--exclude-newer", _end_of(day), *options)
            self._require_supported(versions, f"As of {day} it")
            if not is_own:
                return versions
            # The user's other packages must fit these. What only newer releases need may go.
            tops = re.findall(r"^[\w.-]+", await self._uv("tree", "--depth", "0"), re.MULTILINE)
            kept = [name for name in tops if canonicalize_name(name) in self._installed]
            return await self._compile([*kept, *_pins(versions), *pins], self._installed)
        # Only what must follow changes, so that a difference has as few causes as possible.
        needed = [*map(_without_version, [*_babi_needs(), *self._supported])]
        versions = await self._compile(
            [*(self._installed if is_own else needed), *pins], self._installed
        )
        self._require_supported(versions, "It")
        return versions

    async def _dated(self) -> tuple[date, list[Requirement], list[str]] | None:
        """The day to resolve as of, the packages to resolve, and further options for uv."""
        wanted = self._wanted
        if wanted.day:
            framework = [*wanted.dated, *self._siblings(wanted.dated)]
            if not framework:
                raise self._refusal(
                    "has no framework whose packages Babi knows. Use a stock contestant, or name "
                    "the packages with the date, as in `packages: [langchain@2026-01-02]`"
                )
            return wanted.day, framework, []
        framework = self._siblings(wanted.pins)
        names = {*map(package_name, framework)}
        # A backend's range is short enough for the packages' own bounds to be trusted.
        if self._can.has_babi_recovery or not names & {*map(package_name, wanted.pins)}:
            return None
        released = await self._release_days()
        older = [day for name, (day, is_older) in released.items() if is_older and name in names]
        if not older:
            return None
        later = {name: day for name, (day, _) in released.items() if day > max(older)}
        options = [f"--exclude-newer-package={name}={_end_of(d)}" for name, d in later.items()]
        return max(older), framework, options

    def _siblings(self, named: list[Requirement]) -> list[Requirement]:
        """The packages of its framework. For a user's agent, of each that `named` belong to."""
        if not self._can.is_users_code:
            return self._supported
        names, found = {*map(package_name, named)}, []
        for framework in (framework_packages(stock_reference(n)) for n in stock_names()):
            if not names or names & {*map(package_name, framework)}:
                found += [each for each in framework if package_name(each) in self._installed]
        return found

    async def _release_days(self) -> dict[str, tuple[date, bool]]:
        """For each pin whose index says: the day of its release, and whether it is a downgrade."""
        (wanted := self._scratch / "pins.in").write_text("\n".join(map(str, self._wanted.pins)))
        await self._uv("compile", wanted, "--no-deps", "-o", lock := self._scratch / "pylock.toml")
        days = {}
        for package in tomllib.loads(lock.read_text())["packages"]:
            name, files = package["name"], [*package.get("wheels", ()), package.get("sdist", {})]
            if times := [file["upload-time"] for file in files if "upload-time" in file]:
                is_older = Version(package["version"]) < Version(self._installed.get(name, "0"))
                days[name] = min(times).astimezone(UTC).date(), is_older
        return days

    def _require_supported(self, versions: Versions, subject: str) -> None:
        is_backend = self._supported and self._can.has_babi_recovery
        supported = [*self._supported, *([SHARED_CLIENT] if is_backend else [])]
        if self._can.has_babi_tools and self._contestant.agent.mcp_servers:
            supported += [each for each in _babi_needs() if each.name == "mcp"]
        outside = [
            f"{name} {versions[name]}"
            for each in supported
            if (name := package_name(each)) in versions
            and not each.specifier.contains(versions[name], prereleases=True)
        ]
        if outside:
            backend = self._contestant.agent.backend
            has_stock = is_backend and backend in stock_names()
            raise self._refusal(
                f"is outside its supported range, which is {', '.join(map(_range, supported))}. "
                f"{subject} would get {', '.join(outside)}"
                + (f". {backend}:stock runs on older releases" if has_stock else "")
            )

    async def _compile(self, wanted: list[str], preferred: Versions, *options: str) -> Versions:
        source, pins = self._scratch / "wanted.in", self._scratch / "pins.txt"
        source.write_text("\n".join(wanted))
        pins.write_text("\n".join(_pins(preferred)))  # uv keeps what its output holds, if it can.
        await self._uv("compile", source, "--no-header", "--no-annotate", "-o", pins, *options)
        return _versions(pins.read_text())

    async def _uv(self, *arguments: str | Path) -> str:
        if (uv := shutil.which("uv")) is None:
            raise self._refusal("needs uv for its package versions: `pip install uv`")
        process = await asyncio.create_subprocess_exec(
            *(uv, "pip", *arguments, "--color", "never", "--python", self._python),
            cwd=tempfile.gettempdir(),  # Not where a cloned project's uv.toml could name an index.
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            output, complaint = await process.communicate()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        if process.returncode:
            raise self._failure(complaint.decode(errors="replace").strip())
        return output.decode()

    def _failure(self, said: str) -> InputError:
        day, error = self._wanted.day, said[max(said.find("error: "), 0) :]
        if day and re.search("missing an upload date|has no publish time", said):
            return self._refusal(
                "needs a package index that gives upload times, and yours does not"
            )
        if day and (new := re.search(r"there are no versions of\s+([\w.-]+)(?=[\s\[])", error)):
            return self._refusal(f"is too early: {new[1]} had no release by {day}")
        is_offline = re.search("Failed to fetch|Failed to download|network was disabled", error)
        cause = "needs the package index the first time" if is_offline else "cannot be installed"
        return self._refusal(f"{cause}. uv said:\n{error}", end="")

    def _refusal(self, cause: str, end: str = ".") -> InputError:
        return InputError(f"The contestant {self._contestant.name} {cause}{end}")


def _babi_needs() -> list[Requirement]:
    declared = map(Requirement, metadata.requires(DISTRIBUTION) or ())
    return [each for each in declared if each.marker is None]


def _end_of(day: date) -> str:
    """In UTC, so that a date means the same packages everywhere."""
    return f"{day + timedelta(days=1)}T00:00:00Z"


def _without_version(requirement: Requirement) -> str:
    """A lower bound would forbid any older version."""
    return f"{requirement.name}[{','.join(requirement.extras)}]"


def _range(requirement: Requirement) -> str:
    bounds = sorted(map(str, requirement.specifier), reverse=True)
    return requirement.name + ",".join(bounds)


def _pins(versions: Versions) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items()]


def _versions(text: str) -> Versions:
    found: Iterable[tuple[str, str]] = re.findall(r"^([\w.-]+)==([\w.!+-]+)$", text, re.MULTILINE)
    return {canonicalize_name(name): version for name, version in found}
