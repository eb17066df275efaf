"""What features keep of a session outside the store."""

from pathlib import Path

from babi_common.features import undo
from babi_common.sandbox.private import PrivateFolder


def forget(home: Path, session_id: str) -> None:
    """Remove its snapshots, and its commands' `/tmp`, home folder and logs."""
    undo.forget(home, session_id)
    PrivateFolder(home, session_id).remove()
