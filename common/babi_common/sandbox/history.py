"""Finds the secrets that a repository's history holds and its files no longer do."""

import asyncio
import contextlib
import re
from dataclasses import replace

from babi_common.redaction import Redactor
from babi_common.sandbox.command import started
from babi_common.sandbox.mounts import Policy

MAX_COMMITS = 2_000
MAX_BYTES = 2**23
SECONDS = 10

READS = re.compile(r"\bgit\b.*\b(show|log|diff|cat-file|grep|blame|archive)", re.DOTALL)

_NAMES = ("*.env*", ".flaskenv", ".dev.vars*", ".npmrc", ".pypirc", "*mcp.json")
_CHANGES = (
    f"git rev-list --all --max-count={MAX_COMMITS} | git diff-tree --stdin -r --root -p --text "
    "--no-commit-id --unified=1000 -- "
    + " ".join(f"':(top,glob,icase)**/{name}'" for name in _NAMES)
    + f" | head -c {MAX_BYTES}"
)


async def learn_old_secrets(policy: Policy, redactor: Redactor) -> None:
    """Git runs in the sandbox, where it can neither change nor fetch anything."""
    data = bytearray()
    reading = replace(policy, read_only=True, network=False, background=False, namespaces=())
    async with started(_CHANGES, reading, data.extend) as (process, _):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.status(), SECONDS)
    await asyncio.to_thread(_learn, data.decode(errors="replace"), redactor)


def _learn(patches: str, redactor: Redactor) -> None:
    for patch in re.split(r"(?m)^diff --git ", patches)[1:]:
        header, *lines = patch.split("\n")
        for signs in ("+ ", "- "):
            text = "\n".join(line[1:] for line in lines if line.startswith(tuple(signs)))
            redactor.add_file(header.strip('"'), text)
