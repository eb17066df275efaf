"""Records what each turn changes in the workspace, so that `babi_common.undo` can take it back."""

from babi_common.features.undo.archive import forget
from babi_common.features.undo.recording import setup

__all__ = ["forget", "setup"]
