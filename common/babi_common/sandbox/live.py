"""Shows a running command's output in pieces: without secrets, and bounded in rate and size."""

import asyncio
import codecs
import time
from collections.abc import Callable

from babi_common.redaction import Redactor
from babi_common.sandbox.output import Output

INTERVAL_SECONDS = 0.2
MAX_PIECE = 4_000
SLOW_AFTER = 1_000_000
"""In characters. Readers such as the gateway keep every event of a turn."""
SLOW_INTERVAL_SECONDS = 5.0
GAP = "[…]\n"


async def follow(output: Output, redactor: Redactor, show: Callable[[str, str], None]) -> None:
    """Until cancelled, give `show` the new complete lines and the unfinished one after them."""
    wait, sent, seen, last_line = INTERVAL_SECONDS, 0, b"", ""
    while True:
        await asyncio.sleep(wait)
        if output.untaken()[0] == seen:
            continue
        started = time.monotonic()
        await redactor.refresh(search=True)  # The command may have made a file of secrets.
        lines, line = next_piece(output, redactor)
        seen = output.untaken()[0]
        if lines or line != last_line:
            show(lines, line)
        sent, last_line = sent + len(lines) + len(line), line
        wait = SLOW_INTERVAL_SECONDS if sent > SLOW_AFTER else INTERVAL_SECONDS
        wait = max(wait, 5 * (time.monotonic() - started))


def next_piece(output: Output, redactor: Redactor) -> tuple[str, str]:
    data, lost = output.untaken()
    # Not final, so that half a character waits for its other half.
    text, _ = codecs.utf_8_decode(data, "surrogateescape", False)
    text = text[: redactor.safe_end(text)]
    end = text.rfind("\n") + 1
    while (safe := redactor.safe_end(text[:end])) < end:  # A secret can have several lines.
        end = text.rfind("\n", 0, safe) + 1
    output.take(leaving=len(data) - len(text[:end].encode(errors="surrogateescape")))
    if lost:  # The first line has lost its start, which may be the start of a secret.
        start = text.find("\n") + 1 or len(text)
        text, end = text[start:], max(end - start, 0)
    lines, line = (
        redactor.blank(part.encode(errors="surrogateescape").decode(errors="replace"))
        for part in (text[:end], text[end:])
    )
    line = line[-MAX_PIECE // 4 :]
    room = MAX_PIECE - len(GAP) - len(line)
    if len(lines) > room or (lost and lines):
        kept = lines[-room:]
        lines = GAP + ((kept.partition("\n")[2] or kept) if len(lines) > room else kept)
    return lines, line
