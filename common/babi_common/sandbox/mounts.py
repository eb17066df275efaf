"""What a confined command sees of the machine, as bubblewrap's arguments."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from babi_common.errors import ToolError
from babi_common.sandbox.paths import within
from babi_common.sandbox.protection import Protection
from babi_common.sandbox.toolchains import SYSTEM, built_in_suites, package_caches, toolchains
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
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/run", "/var/run", "/dev", "/proc")


def home_secrets() -> list[Path]:
    """Credentials that stay hidden even when the workspace or a toolchain holds them."""
    return [home / name for home in user_homes() for name in _HOME_SECRETS]


def agent_writes(path: Path, workspace: Path, hidden: Collection[Path]) -> bool:
    """Whether the agent could turn `path` into a link to somewhere else."""
    return path.is_relative_to(workspace) and not any(
        workspace in folder.parents and folder in path.parents for folder in hidden
    )


def system() -> list[str]:
    arguments = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/var/tmp"]
    for folder in SYSTEM:
        if os.path.islink(folder):
            arguments += ["--symlink", os.readlink(folder), folder]
        else:
            arguments += ["--ro-bind-try", folder, folder]
    return arguments


def _too_wide(workspace: Path) -> set[Path]:
    """Folders that hold far more than a toolchain, even if they are on PATH."""
    folders = [home / name for home in user_homes() for name in (".config", ".local/share")]
    folders += [workspace, *map(Path, _SHARED_FOLDERS)]
    return {above for folder in folders for above in (folder, *folder.parents)}


@dataclass
class View:
    workspace: Path
    read_only: bool
    network: bool
    readable: Sequence[Path]
    hidden: Sequence[Path]
    protection: Protection

    def arguments(self, search_path: str) -> list[str]:
        if self.workspace in map(Path.resolve, self.hidden):
            raise ToolError("The workspace is Babi's own folder, which commands may not use.")
        if self.workspace == self.workspace.parent:
            raise ToolError("The sandbox cannot confine a command whose workspace is /.")
        shown = self._shown(search_path)
        masks = set(self._masks([*map(Path, SYSTEM), self.workspace, *shown]))
        plan = dict.fromkeys(shown, "--ro-bind-try")
        if not self.read_only:
            plan |= dict.fromkeys(self.protection.pinned | self._above(masks), "--bind")
            plan |= dict.fromkeys(self.protection.read_only, "--ro-bind-try")
        plan = {
            path: kind
            for path, kind in plan.items()
            if path in self.readable or masks.isdisjoint(path.parents)
        }
        plan[self.workspace] = "--ro-bind" if self.read_only else "--bind"
        plan |= dict.fromkeys(masks, "mask")
        if (home := Path.home()) != home.parent and not within(home, *SYSTEM, *plan):
            plan[home] = "--tmpfs"

        arguments = [*ISOLATION, *(["--share-net"] if self.network else []), *system()]
        read_only = ["/"]
        for path in sorted(plan):  # A folder comes before what is mounted inside it.
            if plan[path] == "--tmpfs":
                arguments += ["--tmpfs", str(path)]
            elif plan[path] != "mask":
                arguments += [plan[path], str(path), str(path)]
            elif path.is_dir():
                arguments += ["--tmpfs", str(path)]
                read_only.append(str(path))
            else:
                arguments += ["--ro-bind", "/dev/null", str(path)]
        for folder in read_only:
            arguments += ["--remount-ro", folder]
        return [*arguments, "--chdir", str(self.workspace), "--"]

    def _shown(self, search_path: str) -> list[Path]:
        """What is mounted read-only, beyond the system."""
        wanted = {*toolchains(search_path, self.workspace), *self.readable}
        wanted |= {Path("/etc/resolv.conf").resolve()} if self.network else package_caches()
        too_wide = _too_wide(self.workspace)
        hidden = {path.resolve() for path in self.hidden}
        real = {path: Path(os.path.realpath(path)) for path in wanted if os.path.exists(path)}
        candidates = {
            form
            for path in real
            if real[path] not in too_wide and not agent_writes(path, self.workspace, hidden)
            for form in (path, real[path])
        }
        shown: list[Path] = []
        for path in sorted(candidates):
            if not within(path, *SYSTEM, self.workspace, *shown):
                shown.append(path)
        # A readable folder may lie in a hidden one, as skills do in BABI_HOME.
        return shown + [p for p in self.readable if real.get(p) == p and hidden & {*p.parents}]

    def _masks(self, visible: list[Path]) -> Iterator[Path]:
        """Each place where something to hide would show."""
        sources = [(mount, mount.resolve()) for mount in visible]
        libraries = {Path("/usr/lib"), Path("/usr/local/lib"), *visible} - {self.workspace}
        suites = [suite for folder in libraries for suite in built_in_suites(folder)]
        for secret in (*self.hidden, *home_secrets(), *map(Path, SYSTEM_SECRETS), *suites):
            if os.path.exists(secret):
                real = secret.resolve()
                for mount, source in sources:
                    if within(real, source):
                        yield mount / real.relative_to(source)

    def _above(self, paths: set[Path]) -> set[Path]:
        return {folder for p in paths for folder in p.parents if self.workspace in folder.parents}
