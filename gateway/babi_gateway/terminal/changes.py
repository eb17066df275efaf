"""A turn's changes to files, and what an undo did, in the terminal."""

import shlex

from click import style

from babi_common.text import printable
from babi_common.undo import TurnDiff, Undone
from babi_gateway.terminal.activity import diff_lines, dim, one_line
from babi_gateway.terminal.screen import echo

MAX_FILES = 500


def show_undone(result: Undone, redo: str = "") -> None:
    """`redo` is the command that takes this back, if there is one."""
    echo(printable(result.message))
    again = f"babi undo --session {shlex.quote(result.session_id)} --turn {result.turn}"
    if result.failed:
        echo(dim("Fix the cause, and then do this again."))
    if redo and any(kept.can_force for kept in result.kept):
        echo(dim(f"`{again} --force` also replaces what others have changed."))
    if redo and (result.restored or result.removed):
        echo(dim(f"`{redo}` takes this back."))


def show_diff(diff: TurnDiff) -> None:
    lines = [dim(f"Turn {diff.turn}{' (undone)' if diff.undone else ''}: {diff.prompt}")]
    for file in diff.files[:MAX_FILES]:
        about = f"{file.change}; {file.note}" if file.note else file.change
        lines.append(f"{style(one_line(file.path), bold=True)} {dim(f'({about})')}")
        lines += diff_lines(file.diff)
    if len(diff.files) > MAX_FILES:
        lines.append(dim(f"… {len(diff.files) - MAX_FILES:,} more files"))
    echo("\n".join(lines))
