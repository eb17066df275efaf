"""The text of a PDF or DOCX file, or of a web page.

It is extracted in a process of its own, which can be stopped when a file makes the parser hang,
crash or fill the memory.
"""

import asyncio
import hashlib
import sys
from contextlib import suppress
from pathlib import Path

from babi_common.errors import InputError
from babi_common.settings import MAX_PROMPT

MAX_SECONDS = 60
CACHED_DOCUMENTS = 4

_EXTRACT = str(Path(__file__).with_name("extract.py"))
_texts: dict[bytes, str] = {}
"""By digest, since a long document is read page by page."""


def document_kind(name: str, start: bytes) -> str | None:
    if start.startswith(b"%PDF-") or (name.lower().endswith(".pdf") and b"%PDF-" in start[:1024]):
        return "PDF"
    is_zip = start.startswith(b"PK\x03\x04")
    return (
        "DOCX" if is_zip and (name.lower().endswith(".docx") or b"word/" in start[:4096]) else None
    )


async def document_text(name: str, kind: str, data: bytes) -> str:
    digest = hashlib.sha256(data).digest()
    text = _texts.pop(digest, None) or await extract(name, kind, data, MAX_PROMPT, MAX_SECONDS)
    _texts[digest] = text
    if len(_texts) > CACHED_DOCUMENTS:
        del _texts[next(iter(_texts))]
    return text


async def extract(name: str, kind: str, data: bytes, characters: int, seconds: int) -> str:
    """Raises `InputError` if it cannot be read within these limits."""
    pipe, limits = asyncio.subprocess.PIPE, map(str, (characters, seconds))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", _EXTRACT, kind, *limits),
        stdin=pipe,
        stdout=pipe,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        async with asyncio.timeout(seconds):
            output, _ = await process.communicate(data)
    except TimeoutError:
        raise InputError(f"{name}: its text could not be read in {seconds} s.") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    text = output.decode(errors="replace")
    if process.returncode:
        raise InputError(
            f"{name}: {text or f'the {kind} file is damaged, or too complex to read.'}"
        )
    return text
