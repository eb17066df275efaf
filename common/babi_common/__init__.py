"""Everything that the backends share. The names here are the Python API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from babi_common.agent.context import Context as Context
    from babi_common.agent.hooks import Stop as Stop
    from babi_common.api import run_turn as run_turn
    from babi_common.attachments import Attachment as Attachment
    from babi_common.errors import BabiError as BabiError
    from babi_common.errors import ToolError as ToolError
    from babi_common.runner import Runner as Runner
    from babi_common.settings import Role as Role
    from babi_common.settings import load_settings as load_settings
    from babi_common.tools.definition import tool as tool

# Imported on first use, so that `babi --help` loads no SDK.
_MODULES = {
    "Attachment": "attachments",
    "BabiError": "errors",
    "Context": "agent.context",
    "Role": "settings",
    "Runner": "runner",
    "Stop": "agent.hooks",
    "ToolError": "errors",
    "load_settings": "settings",
    "run_turn": "api",
    "tool": "tools.definition",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
