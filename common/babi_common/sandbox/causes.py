"""Tells the model when the sandbox may be why a command failed."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from babi_common.sandbox.command import CommandResult
from babi_common.sandbox.environment import environment
from babi_common.sandbox.mounts import Policy, View
from babi_common.sandbox.paths import is_too_wide, within, work_tree
from babi_common.text import printable

LAST_LINES = 10
"""Of a command that succeeded, as `curl … | head` does even when curl fails."""

_NO_NETWORK = re.compile(
    r"failure in name resolution|could(?: not|n't) resolve|name or service not known|eai_again"
    r"|\benotfound|enetunreach|network is unreachable|dns error|failed to lookup address"
    r"|no such host|unknown ?host|unable to resolve host|temporary failure resolving"
    r"|dial (?:tcp|udp).*:53\b|could not translate host name|failed to resolve '"
)
_REFUSED = re.compile(r"connection refused|econnrefused|connect to (?:localhost|127\.)\S* port")
_READ_ONLY = re.compile(r"read-only file system|\berofs\b")
_NOT_MADE = re.compile(r"ENOENT: no such file or directory, mkdir '(/[^']+)'")
"""What Node says of a read-only place."""
_GIT_CONFIG = re.compile(r"could not (?:write|lock) config file|device or resource busy")
_SOCKET = re.compile(
    r"docker\.sock|docker daemon|connect to bus|open display|\.s\.pgsql\.|mysqld\.sock"
)
_ROOT = re.compile(r"no new privileges|^sudo: ", re.MULTILINE)
_LOGIN = re.compile(
    r"permission denied \(publickey|could not read username|host key verification failed"
    r"|unable to locate credentials|gh auth login|\be401\b|eneedauth|401 unauthorized"
)
_MISSING = re.compile(
    r"no such file|not found|enoent|can(?:not|'t) (?:find|open)|does not exist|permission denied"
    r"|required file",
    re.IGNORECASE,
)
_PATH = re.compile(r"(?<![\w.:/~-])(?:~|\.\.)?(?:/[\w.@+-]+)+")
_NO_PROGRAM = re.compile(r"([\w.+-]{1,100}): (?:command )?not found")
_VARIABLE = re.compile(r"\b[A-Z][A-Z\d_]{2,}\b")
_SET_BY_THE_SHELL = {"PWD", "OLDPWD", "SHLVL", "SHELL", "HOSTNAME", "COLUMNS", "LINES", "TMPDIR"}


def causes(command: str, result: CommandResult, policy: Policy) -> Iterator[str]:
    if result.view is None:
        return
    failed, text = result.exit_code != 0, result.output
    if not failed:
        text = "\n".join(text[-2000:].split("\n")[-LAST_LINES:])
    lower, is_git = text.lower(), bool(re.search(r"\bgit[ /]", command))
    if not policy.network and _NO_NETWORK.search(lower):
        remedy = "" if policy.read_only else " To ask for it, run the command with network=true."
        yield f"The sandbox has no network.{remedy}"
    elif not policy.network and _REFUSED.search(lower):
        yield (
            "The sandbox has its own localhost, with only the jobs that were started there. A "
            "server on the user's machine, or a job with the network, needs network=true."
        )
    made = _NOT_MADE.findall(text)
    if _READ_ONLY.search(lower) or any(
        not within(p, *policy.access.writable(), "/tmp") for p in made
    ):
        yield _read_only(policy, is_git=is_git)
    elif is_git and _GIT_CONFIG.search(lower):
        yield "The sandbox protects Git's config and hooks. Only the user can change them."
    if "not a git repository" in lower and _hides_repository(policy):
        # Told only that there is no repository, a model would start a second one.
        yield "The sandbox hides the repository that holds the workspace. Do not run git init."
    if _ROOT.search(lower):
        yield "sudo does not work in the sandbox."
    if policy.network and _LOGIN.search(lower):
        yield "The sandbox hides the user's credentials. The user can run this command themselves."
    if failed and _SOCKET.search(lower):
        yield "The sandbox hides the host's sockets, such as those of Docker and of databases."
    elif paths := _hidden_paths(command, text, policy, result.view):
        yield (
            f"The sandbox does not show {_listed(paths)}, whether or not it exists. Unless it "
            "holds credentials, the user can add it to the setting `sandbox_read`."
        )
    if names := _withheld_variables(command, text if failed else "", policy):
        yield (
            f"The sandbox does not pass the user's {_listed(names)}. The user can add that to the "
            "setting `sandbox_env`."
        )


def _hides_repository(policy: Policy) -> bool:
    top = work_tree(policy.access.workspace)
    is_inside = top == policy.access.workspace and not os.path.isfile(f"{top}/.git")
    return not (top is None or is_inside or is_too_wide(top) or policy.access.repository)


def _read_only(policy: Policy, *, is_git: bool) -> str:
    if policy.read_only:
        return "In plan mode a command can write only in /tmp and ~."
    if is_git and policy.background:
        return "A background job cannot write in a Git folder. Run Git in the foreground."
    if is_git and policy.access.top != policy.access.workspace:
        return (
            "The sandbox keeps Git's hooks and config, and the files above the workspace, "
            "read-only. If Git had to change such a file, check `git status`: it may be half done."
        )
    if is_git:
        return "The sandbox keeps Git's hooks and config, and most places outside, read-only."
    return (
        "The sandbox keeps that place read-only. Use the workspace or /tmp, or the user can add a "
        "folder to the setting `sandbox_write`."
    )


def _hidden_paths(command: str, text: str, policy: Policy, view: View) -> list[str]:
    """Whether a hidden file exists is not looked up, since that too is the user's business."""
    names = []
    for line in filter(_MISSING.search, text.split("\n")):
        names += _PATH.findall(line[:1000])
        names += filter(None, map(shutil.which, _NO_PROGRAM.findall(line[:1000])))
    found = []
    for name in list(dict.fromkeys(names))[:50]:
        if name.startswith("..") and re.search(r"\bcd\b", command):
            continue
        path = os.path.realpath(policy.access.workspace / os.path.expanduser(name))
        is_own = within(path, "/tmp", "/var/tmp", "/proc", "/dev") and not within(path, Path.home())
        is_shown = is_own or within(path, *view.visible)
        # A URL's path is told from a file's by its first folder.
        if within(path, *view.masks) or (not is_shown and os.path.isdir(f"/{path.split('/')[1]}")):
            found.append(name)
    return found


def _withheld_variables(command: str, text: str, policy: Policy) -> list[str]:
    read = re.findall(r"(?:\$\{?|printenv )(\w+)", command)
    names = [name for name in {*read, *_VARIABLE.findall(text)} if name in os.environ]
    names = [name for name in names if name not in _SET_BY_THE_SHELL and f"{name}=" not in command]
    if not names:
        return []
    passed = environment(confined=True, network=policy.network, chosen=policy.variables)
    return sorted(name for name in names if name not in passed)


def _listed(names: list[str]) -> str:
    return printable(", ".join(names[:3]))
