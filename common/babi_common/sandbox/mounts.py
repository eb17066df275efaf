"""What a confined command sees of the machine, as bubblewrap's arguments."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from babi_common.errors import ToolError
from babi_common.sandbox import git
from babi_common.sandbox.access import Access
from babi_common.sandbox.configs import config_files
from babi_common.sandbox.paths import agent_writes, is_too_wide, links_to, within
from babi_common.sandbox.private import PrivateFolder
from babi_common.sandbox.protection import Protection
from babi_common.sandbox.toolchains import (
    SYSTEM,
    built_in_suites,
    network_files,
    package_caches,
    toolchains,
)
from babi_common.userfiles import user_homes

# Root keeps its capabilities unless they are dropped, and could then undo the mounts.
ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")

SYSTEM_SECRETS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/environment"),
    *("/etc/ssh", "/etc/ssl/private", "/etc/apt/auth.conf.d"),
)
_HOME_SECRETS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store", ".netrc"),
    *(".git-credentials", ".npmrc", ".pypirc", ".config/gh", ".config/gcloud"),
    *(".cargo/credentials.toml", ".cargo/credentials", ".local/share/keyrings", ".pki"),
    # Databases, clouds and registries
    *(".pgpass", ".pg_service.conf", ".postgresql", ".my.cnf", ".mylogin.cnf", ".odbc.ini"),
    *(".dbt/profiles.yml", ".snowflake", ".snowsql", ".databrickscfg", ".vault-token", ".s3cfg"),
    *(".boto", ".oci", ".aliyun", ".ossutilconfig", ".terraformrc", ".config/rclone"),
    *(".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".config/doctl"),
    *(".gem/credentials", ".bundle/config", ".m2/settings.xml", ".gradle/gradle.properties"),
    *(".yarnrc", ".yarnrc.yml", ".config/composer/auth.json", ".config/pypoetry/auth.toml"),
    *(".config/git/credentials", ".config/hub", ".config/glab-cli", ".config/containers/auth.json"),
    *(".config/sops", ".config/op", ".authinfo", ".msmtprc", ".smbcredentials", ".kaggle"),
    # Models and other agents
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".dashscope", ".claude.json"),
    *(".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json"),
    *(".qwen/oauth_creds.json", ".config/github-copilot"),
    # Histories and browsers, which hold typed and saved passwords
    *(".bash_history", ".zsh_history", ".local/share/fish/fish_history", ".python_history"),
    *(".psql_history", ".mysql_history", ".rediscli_history", ".mozilla", ".thunderbird"),
    *(".config/google-chrome", ".config/chromium", ".config/BraveSoftware", "Library/Keychains"),
    *(".config/microsoft-edge", ".local/share/kwalletd"),
)
JOBS = Path("/run/babi")
"""Where the sandbox shows the session's background jobs."""
_TEMPORARY = (Path("/tmp"), Path("/var/tmp"))


@dataclass(frozen=True)
class Policy:
    """How a command runs. Only `variables` and `private` count unless it is `confined`."""

    access: Access
    confined: bool
    read_only: bool = False
    network: bool = False
    background: bool = False
    readable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    variables: Sequence[str] = ()
    """The names of more variables to pass."""
    private: PrivateFolder | None = None
    """Without one, `/tmp` and the home folder end with the command."""
    namespaces: Sequence[int] = ()
    """Those of the session's network, for a command that does not have the host's."""


def home_secrets() -> list[Path]:
    """Credentials that stay hidden even when the workspace or a toolchain holds them."""
    return _home_secrets(os.environ.get("HOME"))


@functools.lru_cache(maxsize=8)
def _home_secrets(_home: str | None) -> list[Path]:
    return [home / name for home in user_homes() for name in _HOME_SECRETS]


def system() -> list[str]:
    arguments = ["--proc", "/proc", "--dev", "/dev"]
    for folder in SYSTEM:
        if os.path.islink(folder):
            arguments += ["--symlink", os.readlink(folder), folder]
        else:
            arguments += ["--ro-bind-try", folder, folder]
    return arguments


def _shows_something(path: str) -> bool:
    try:
        if os.path.isdir(path):
            return os.access(path, os.X_OK) and bool(os.listdir(path))
        return os.access(path, os.R_OK) and os.path.getsize(path) > 0
    except OSError:
        return True


class View:
    def __init__(self, policy: Policy, protection: Protection, search_path: str) -> None:
        self._policy, self._workspace = policy, policy.access.workspace
        self._hidden = {path.resolve() for path in policy.hidden}
        if self._workspace in self._hidden:
            raise ToolError("The workspace is Babi's own folder, which commands may not use.")
        if self._workspace == self._workspace.parent:
            raise ToolError("The sandbox cannot confine a command whose workspace is /.")
        self._writable = policy.access.writable()
        shared = [path for path in self._writable[1:] if not within(path, self._workspace)]
        named = (*policy.access.read, *policy.access.write)
        self._links = {name: name.resolve() for name in named if name != name.resolve()}
        """Shared folders that the user named through a link."""
        shown = self._shown(search_path)
        self.visible = [*map(Path, SYSTEM), self._workspace, *shared, *shown]
        self.masks = set(self._masks())

        self._plan = dict.fromkeys(shown, "--ro-bind-try")
        """What is mounted where."""
        self._sources: dict[Path, Path] = {}
        """For the mounts that show something other than what the host has in that place."""
        self._plan |= dict.fromkeys(shared, "--ro-bind" if policy.read_only else "--bind")
        if not policy.read_only:
            pinned = protection.pinned | self._above(self.masks)
            self._plan |= dict.fromkeys(pinned, "--bind")
            self._plan |= dict.fromkeys(protection.read_only, "--ro-bind-try")
        self._plan = {
            path: kind
            for path, kind in self._plan.items()
            if path in policy.readable or self.masks.isdisjoint(path.parents)
        }
        self._plan[self._workspace] = "--ro-bind" if policy.read_only else "--bind"
        self._plan |= dict.fromkeys(self.masks, "mask")
        for name, real in sorted(self._links.items()):
            if not within(name, *SYSTEM, *self._plan):
                self._plan[name], self._sources[name] = "--symlink", real
        self._add_configs()
        self._add_private_folders()

    def arguments(self) -> list[str]:
        policy, read_only = self._policy, ["/"]
        shares_network = policy.network or policy.namespaces
        arguments = [*ISOLATION, *(["--share-net"] if shares_network else []), *system()]
        for path in sorted(self._plan, key=str):  # A folder comes before what is mounted inside it.
            if (kind := self._plan[path]) == "--tmpfs":
                arguments += ["--tmpfs", str(path)]
            elif kind != "mask":
                arguments += [kind, str(self._sources.get(path, path)), str(path)]
            elif path.is_dir():
                arguments += ["--tmpfs", str(path)]
                read_only.append(str(path))
            else:
                arguments += ["--ro-bind", "/dev/null", str(path)]
        for folder in read_only:
            arguments += ["--remount-ro", folder]
        return [*arguments, "--chdir", str(self._workspace), "--"]

    def _shown(self, search_path: str) -> list[Path]:
        """What is mounted read-only, beyond the system."""
        policy, workspace, writable = self._policy, self._workspace, self._writable
        wanted = {*toolchains(search_path, policy.access.levels()), *policy.readable}
        wanted.update(git.ignore_file(workspace))
        wanted |= network_files() if policy.network else self._caches()
        real = {path: os.path.realpath(path) for path in wanted if os.path.exists(path)}
        candidates = set(map(str, policy.access.readable()))
        for path, target in real.items():
            is_narrow = not (within(workspace, target) or is_too_wide(target))
            if is_narrow and not agent_writes(path, [*writable, *self._links], self._hidden):
                candidates |= {str(path), target}
        shown, covered = list[Path](), tuple(f"{path}/" for path in (*SYSTEM, *writable))
        for name in sorted(candidates):
            if not f"{name}/".startswith(covered):
                shown.append(Path(name))
                covered += (f"{name}/",)
        # A readable folder may lie in a hidden one, as skills do in BABI_HOME.
        return shown + [
            path
            for path in policy.readable
            if real.get(path) == str(path) and self._hidden & {*path.parents}
        ]

    def _caches(self) -> set[Path]:
        """The user's package caches, except those of which the session has filled its own."""
        private, home, caches = self._policy.private, Path.home(), package_caches()
        for cache in list(caches):
            if private and cache.is_relative_to(home):
                with contextlib.suppress(OSError):
                    if os.listdir(private.home / cache.relative_to(home)):
                        caches.remove(cache)
        return caches

    def _masks(self) -> Iterator[Path]:
        """Each place where something to hide would show."""
        sources = [(mount, os.path.realpath(mount)) for mount in self.visible]
        libraries = {Path("/usr/lib"), Path("/usr/local/lib"), *self.visible} - {self._workspace}
        suites = [suite for folder in libraries for suite in built_in_suites(folder)]
        # Each mount costs time. A job has them all, since a file may be filled while it runs.
        system = [Path(p) for p in SYSTEM_SECRETS if self._policy.background or _shows_something(p)]
        for secret in (*self._policy.hidden, *home_secrets(), *system, *suites):
            if os.access(secret, os.F_OK):
                real = os.path.realpath(secret)
                for mount, source in sources:
                    if real == source or real.startswith(f"{source}/"):
                        yield Path(f"{mount}{real[len(source) :]}")

    def _above(self, paths: set[Path]) -> set[Path]:
        """The writable folders that, if renamed, would take one of these paths with them."""
        inside = [path for path in paths if within(path, *self._writable)]
        return {
            folder for path in inside for folder in path.parents if within(folder, *self._writable)
        }

    def _add_configs(self) -> None:
        private = self._policy.private
        hidden = [*self._hidden, *self.masks]
        for path, cleaned in config_files(self._policy.access.top):
            places = (path, os.path.realpath(path))
            if within(path, *self.visible, *self._links) or any(
                within(place, *hidden) for place in places
            ):
                continue
            if any(within(link, *self._writable) for link in links_to(path)):
                continue  # The agent could point it at any file.
            if cleaned is None:
                self._plan[path] = "--ro-bind-try"
            elif private:
                self._plan[path], self._sources[path] = "--ro-bind", private.keep(cleaned)

    def _add_private_folders(self) -> None:
        private = self._policy.private
        places = [folder for folder in _TEMPORARY if not within(folder, *self._plan)]
        # Java takes the account's home folder, whatever HOME says.
        homes = {Path.home(), *user_homes()} - {Path("/")}
        places += [
            home for home in homes if not within(home, *SYSTEM, "/dev", "/proc", *self._plan)
        ]
        if private is None:
            self._plan |= dict.fromkeys(places, "--tmpfs")
            return
        own = {place: private.tmp if place in _TEMPORARY else private.home for place in places}
        self._plan |= dict.fromkeys(own, "--bind")
        self._sources |= own
        mounted = set(map(str, self._plan))
        for path in list(self._plan):
            around = os.path.dirname(path)
            while around not in mounted and around != "/":
                around = os.path.dirname(around)
            if source := own.get(Path(around)):
                self._prepare_mount_point(path, Path(around), source)
        if os.path.isdir(private.jobs):
            self._plan[JOBS], self._sources[JOBS] = "--ro-bind", private.jobs

    def _prepare_mount_point(self, path: Path, place: Path, source: Path) -> None:
        """bubblewrap makes its mount points, and would follow a link that a command left there."""
        steps = path.parts[len(place.parts) :]
        for depth in range(1, len(steps) + 1):
            entry, is_last = "/".join([str(source), *steps[:depth]]), depth == len(steps)
            if os.path.islink(entry) or (not is_last and os.path.isfile(entry)):
                os.unlink(entry)
            if self._policy.background and not is_last:
                # A job runs while later sandboxes are made, so it may not swap these for links.
                os.makedirs(entry, exist_ok=True)
                folder = place.joinpath(*steps[:depth])
                self._plan[folder], self._sources[folder] = "--bind", Path(entry)
