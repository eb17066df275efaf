"""Names the file that a model most likely meant, when the one that it named does not exist."""

import asyncio
import difflib
import heapq
import os
from contextlib import suppress
from pathlib import Path

from babi_common.errors import ToolError
from babi_common.features.files.listing import as_text, list_files
from babi_common.features.files.paths import MissingFileError, resolve, shown
from babi_common.settings import Settings

SEARCH_SECONDS = 3
_MAX_NAMED = 3
_MAX_COMPARED = 300


async def with_nearest(settings: Settings, error: MissingFileError) -> ToolError:
    """The error, with a sentence that names up to three files if any is near."""
    wanted, nearest = shown(settings, os.path.normpath(error.path.strip()[:300])), []
    with suppress(TimeoutError):
        async with asyncio.timeout(SEARCH_SECONDS):
            files = await list_files(settings)
            nearest = await asyncio.to_thread(_nearest, settings, wanted, files)
    names = " or ".join(f"`{name}`" for name in nearest)
    return ToolError(f"{error.message} Did you mean {names}?" if names else error.message)


def _nearest(settings: Settings, wanted: str, files: list[str]) -> list[str]:
    by_name: dict[str, list[str]] = {}
    for file in dict.fromkeys([*_beside(settings, wanted), *files]):
        by_name.setdefault(file.rpartition("/")[2].lower(), []).append(file)
    name = Path(wanted).name.lower()
    names = [name] if name in by_name else _alike(name, list(by_name))
    candidates = [file for each in names for file in by_name[each] if file != wanted]
    candidates = _most_shared(wanted, candidates)
    scores = {file: difflib.SequenceMatcher(None, wanted, file).ratio() for file in candidates}
    best = heapq.nlargest(_MAX_NAMED, scores, key=scores.__getitem__)
    return [file for file in best if scores[file] > scores[best[0]] - 0.05]


def _alike(name: str, names: list[str]) -> list[str]:
    stem = f"{name.rpartition('.')[0] or name}."
    other_kinds = [each for each in names if each.startswith(stem)]
    return other_kinds + difflib.get_close_matches(name, _most_shared(name, names), cutoff=0.8)


def _most_shared(wanted: str, texts: list[str]) -> list[str]:
    """A quick first choice by pairs of letters, since difflib is slow on a large workspace."""
    pairs = {wanted[at : at + 2] for at in range(len(wanted) - 1)}
    return heapq.nlargest(
        _MAX_COMPARED, texts, key=lambda text: (sum(map(text.__contains__, pairs)), -len(text))
    )


def _beside(settings: Settings, wanted: str) -> list[str]:
    """What the same folder holds. The workspace's list has no folders and no ignored files."""
    found = []
    with suppress(OSError, ToolError):
        folder = resolve(settings, os.path.dirname(wanted))
        names = _most_shared(Path(wanted).name, sorted(os.listdir(folder)))
        for name in names[:20]:
            with suppress(ToolError):
                resolve(settings, f"{folder}/{name}")
                found.append(as_text(shown(settings, folder / name)))
    return found
