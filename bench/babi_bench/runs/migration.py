"""Reads format 1 of the run folder as format 2. The files are not changed."""

from itertools import pairwise
from typing import Any

from babi_bench.runs.records import FORMAT, WireCall
from babi_common.settings import AgentSpec


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has one provider and one set of settings, for all contestants."""
    settings, provider = dict(manifest.pop("settings", {})), manifest.pop("provider", "")
    sandbox = settings.pop("sandbox", None)
    # Its workers never had the user's skills.
    shared = {"user_skills": False} | {
        name: value for name, value in settings.items() if name in AgentSpec.__struct_fields__
    }
    for contestant in manifest["contestants"]:
        backend, model = contestant.pop("backend"), contestant.pop("model")
        if contestant["kind"] == "command":
            contestant["command"], backend = backend, ""
        contestant["agent"] = shared | {"backend": backend, "model": model}
        contestant["provider"] = provider
    return manifest | {"format": FORMAT, "sandbox": sandbox}


def upgrade_calls(calls: list[WireCall]) -> None:
    """Format 1 has only chat completions. Its `repeated` counts messages, and implies the tools.

    A resumed run has lines of both formats, so each call shows its own.
    """
    for call in calls:
        if call.streamed is None:
            call.streamed = bool(call.request.get("stream"))
    for before, call in pairwise(calls):
        if isinstance(call.repeated, int) and call.repeated:
            call.repeated = {"messages": call.repeated}
            if "tools" in call.request:
                call.request["tools"] = before.request.get("tools")
