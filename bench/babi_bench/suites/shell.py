"""Turns a check's command into a script that fails when any part of it does."""

import shlex
import subprocess
from functools import lru_cache

from babi_common.errors import BabiError

# All on one line, so that the shell's messages give the command's own line numbers.
_STRICT = "; ".join(
    [
        "set -eE -o pipefail",
        # In `yes | head`, the writer is ended by SIGPIPE (141), and that is no failure.
        r"""trap 'if [[ " ${PIPESTATUS[*]}" =~ ^(\ (0|141))+\ 0$ && $- == *e* ]]; then """
        """set +e; _cut=1; trap "set -e; trap - DEBUG" DEBUG; fi' ERR""",
        # `set -e` passes over a line such as `a && b` or `! a`. This repeats its status.
        '_again() { local was=$?; [[ $_cut$was == 1141 ]] && was=0; _cut=; return "$was"; }',
        'command_not_found_handle() { printf "missing\\t%s\\n" "$1" >>"$_notes"; '
        'echo "$1: command not found" >&2; return 127; }',
        "_cut=",
    ]
)


def strict_script(command: str, bash: str | None, notes: str) -> str:
    start = f'_notes={shlex.quote(notes)}; echo shell >>"$_notes"'
    if bash:
        return f"{start}; {_STRICT}; {_with_each_line_tested(command, bash)}"
    if "|" in command or "\n" in command.strip():
        raise BabiError("A check with a pipe or several lines needs bash, which is not installed.")
    return f"{start}; set -e; {command}"


@lru_cache(maxsize=1024)
def _with_each_line_tested(command: str, bash: str) -> str:
    *lines, last = command.rstrip("\n").split("\n")
    script, statement = "", ""
    for line in lines:
        statement += f"{line}\n"
        if not line.endswith("\\") and _is_complete(statement, bash):
            script, statement = f"{script}{statement}_again; ", ""
    return f"{script}{statement}{last}\n\n_again"


def _is_complete(statement: str, bash: str) -> bool:
    """Bash reads it and runs nothing. An open here-document gets only a warning."""
    words = [bash, "-O", "extglob", "-n"]
    read = subprocess.run(words, input=statement.encode(), capture_output=True, env={})
    return not (read.returncode or read.stderr)
