"""Gathers the vendor fields of a streamed message, such as signatures, to send them back whole."""

import re
from typing import Any

_NOT_ECHOED = {"annotations", "audio", "citations", "logprobs", "token_ids"}
# Other plain values, such as Groq's `channel`, are refused when they are sent back.
_ECHOED_TEXT = re.compile("signature|opaque|encrypted|reasoning|thought")


def keep_field(fields: dict[str, Any], name: str, value: Any) -> None:
    """Add one delta's piece of the field `name` to `fields`."""
    if not value or name in _NOT_ECHOED:
        return
    kept = fields.get(name)
    if isinstance(value, list):
        blocks = fields[name] = kept if isinstance(kept, list) else []
        for block in value:
            _extend_blocks(blocks, block)
    elif isinstance(value, dict):
        fields[name] = kept | value if isinstance(kept, dict) else value
    elif isinstance(value, str) and _ECHOED_TEXT.search(name):
        fields[name] = value if kept in (None, value) else f"{kept}{value}"


def _extend_blocks(blocks: list[Any], block: Any) -> None:
    """Reasoning blocks stream as pieces that share an index, and must go back whole."""
    last = blocks[-1] if blocks and isinstance(blocks[-1], dict) else {}
    is_piece = isinstance(block, dict) and "index" in block and "data" not in block
    if not (is_piece and last and all(last.get(k) == block.get(k) for k in ("index", "type"))):
        blocks.append(block)
        return
    for key, value in block.items():
        if key in ("text", "summary", "thinking") and isinstance(value, str):
            last[key] = f"{last.get(key) or ''}{value}"
        elif value:
            last[key] = value
