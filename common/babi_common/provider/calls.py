"""Puts tool calls together from fragments whose ids, names and indexes cannot be trusted."""

import json
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import msgspec

from babi_common.messages import INVALID_ARGUMENTS, Call
from babi_common.text import well_formed

MAX_INVALID_KEPT = 2000
_STANDARD_FIELDS = {"index", "id", "type", "function", "name", "arguments"}
_BEFORE_NAME = re.compile(
    r"\A(.*\bto=(?=functions\.))?"
    r"(\s|[\"'`]|<?(function|invoke)( name)?=|<[^<>=]*>|\[TOOL_CALLS]"
    r"|(functions?|tools?|default_api|call)[.:])*",
    re.DOTALL,
)
_AFTER_NAME = re.compile(r"""[<>\[({"'`\n]|:\d+\s*$""")
_LEAKED_ARGUMENTS = re.compile(r"arg_key|parameter|\{\s*[^\s}]|\(\s*[^\s)]")


@dataclass
class _Draft:
    index: str | None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    vendor_fields: dict[str, Any] = field(default_factory=dict)

    def is_other_than(self, call_id: str, name: str, piece: str) -> bool:
        """Whether a fragment in this call's place begins another call."""
        if not (name and self.name):
            return False
        if name != self.name and self.pieces:
            return True
        if not (call_id and self.id) or call_id == self.id:
            return False
        # Some providers make up a new id for each fragment of one call.
        return not (self.pieces and piece) or self._is_whole()

    def _is_whole(self) -> bool:
        # The cheap test first, or a long call would be parsed anew at each fragment.
        return "}" in self.pieces[-1] and json_object("".join(self.pieces)) is not None


class CallAssembler:
    def __init__(self) -> None:
        self._drafts: list[_Draft] = []
        self._by_index: dict[str | None, _Draft] = {}
        self._by_id: dict[str, _Draft] = {}

    def add(self, fragment: dict[str, Any]) -> bool:
        """Returns whether the fragment held anything."""
        function = fragment.get("function")
        if not isinstance(function, dict):
            function = fragment
        index, call_id, name = fragment.get("index"), fragment.get("id"), function.get("name")
        piece = function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else json.dumps(piece, ensure_ascii=False)
        index = None if index is None else str(index)
        # Nearly every fragment only continues the call in its place.
        if name or call_id not in (None, "") or not (draft := self._by_index.get(index)):
            draft = self._place(index, "" if call_id is None else str(call_id), name, piece)
        if piece:
            draft.pieces.append(piece)
        for key in fragment:
            if key not in _STANDARD_FIELDS and fragment[key] is not None:
                draft.vendor_fields[key] = fragment[key]
        return bool(name or piece)

    def add_call(self, call_id: Any, name: Any, pieces: list[str]) -> None:
        """A call that the protocol has already told apart from the others."""
        self.add({"index": len(self._drafts), "id": call_id, "name": name})
        self._drafts[-1].pieces += filter(None, pieces)

    def _place(self, index: str | None, call_id: str, name: Any, piece: str) -> _Draft:
        name = str(name or "")
        draft = self._draft_for(index, call_id, name)
        if draft is None or draft.is_other_than(call_id, name, piece):
            draft = _Draft(index)
            self._drafts.append(draft)
        if index is not None:
            self._by_index[index] = draft
        if call_id and not draft.id:
            draft.id = call_id
            self._by_id[call_id] = draft
        if name:  # It may come whole, again and again, or in pieces.
            draft.name = name if name.startswith(draft.name) else draft.name + name
        return draft

    def _draft_for(self, index: str | None, call_id: str, name: str) -> _Draft | None:
        placed = self._by_index.get(index) if index is not None else None
        if placed and placed.id == call_id:
            return placed
        known = self._by_id.get(call_id)
        if known and (index is None or known.index == index or not name):
            return known
        return self._drafts[-1] if index is None and self._drafts else placed

    def finish(
        self, used_ids: Container[str], *, cut_short: bool
    ) -> Iterator[tuple[Call, dict[str, Any]]]:
        """Whole calls, each with its vendor fields. Ids are unique, also against `used_ids`."""
        drafts: list[_Draft] = []
        for draft in self._drafts:
            if draft.name or (draft.pieces and (draft.id or not drafts)):
                drafts.append(draft)
            elif drafts:  # The index went up with each fragment of one call.
                drafts[-1].pieces += draft.pieces
        taken: set[str] = set()
        # Nine letters and digits, which is the only form that Mistral accepts.
        spare_ids = (f"call{number:05d}" for number in count(1))
        for draft in drafts:
            name, leaked = _split_name(draft.name)
            for arguments in _arguments(draft.pieces, cut_short and draft is drafts[-1]):
                if arguments == "{}" and _LEAKED_ARGUMENTS.search(leaked):
                    arguments = _invalid(leaked)
                call_id = well_formed(draft.id)
                while not call_id or call_id in taken or call_id in used_ids:
                    call_id = next(spare_ids)
                taken.add(call_id)
                yield Call(call_id, name, arguments), draft.vendor_fields


def _split_name(written: str) -> tuple[str, str]:
    """A tool's name without the markup that leaked into it, and what followed the name."""
    if written.isascii() and written.isidentifier() and len(written) <= 64:
        return written, ""
    written = _BEFORE_NAME.sub("", well_formed(written[:MAX_INVALID_KEPT]), count=1)
    name = _AFTER_NAME.split(written, maxsplit=1)[0]
    return re.sub(r"[^A-Za-z0-9_-]", "_", name.strip())[:64] or "unnamed", written[len(name) :]


def _arguments(pieces: list[str], cut_short: bool) -> list[str]:
    """The text of a JSON object for each call in `pieces`. What is missing is never made up."""
    text = well_formed("".join(pieces))
    if json_object(text) is not None:
        return [text]
    if not cut_short:
        if text.strip() in ("", "null", '""'):
            return ["{}"]
        if isinstance(inner := _value(text), str) and json_object(inner) is not None:
            return [inner]  # Encoded twice.
        last = well_formed(pieces[-1])
        if len(pieces) > 2 and json_object(last) is not None and all(map(last.startswith, pieces)):
            return [last]  # Each piece held everything so far.
        if objects := _consecutive_objects(text):
            # A placeholder before the real arguments, a repeat, or calls that share a slot.
            distinct = {_canonical(found): found for found in objects if json_object(found)}
            return list(distinct.values()) or ["{}"]
    return [_invalid(text)]


def _invalid(text: str) -> str:
    return msgspec.json.encode({INVALID_ARGUMENTS: text[:MAX_INVALID_KEPT]}).decode()


def _consecutive_objects(text: str) -> list[str]:
    objects, start, decoder = [], 0, json.JSONDecoder()
    text = text.strip()
    while start < len(text):
        if text[start].isspace():
            start += 1
            continue
        try:
            _, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            return []
        objects.append(text[start:end])
        start = end
    return objects if all(json_object(found) is not None for found in objects) else []


def _canonical(text: str) -> bytes:
    """The same for a repeat that was written out anew, with other spaces or escapes."""
    return msgspec.json.encode(_value(text), order="sorted")


def _value(text: Any) -> Any:
    try:
        return msgspec.json.decode(text)
    except (TypeError, ValueError, RecursionError):
        return None


def json_object(text: Any) -> dict[str, Any] | None:
    return value if isinstance(value := _value(text), dict) else None
