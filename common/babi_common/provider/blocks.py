"""What Responses and Messages share: a reply is an ordered list of text, calls and other blocks."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from babi_common.events import Token
from babi_common.messages import Call, Item, Message
from babi_common.provider.calls import CallAssembler
from babi_common.provider.codec import Body, Delta, Reply, ReplyReader, storable
from babi_common.provider.failures import TransientError, is_error
from babi_common.provider.framing import DONE, Chunk

encode = msgspec.json.Encoder().encode


@dataclass(eq=False)
class Block:
    kind: Literal["text", "call", "own"]
    fields: Body
    pieces: list[str] = field(default_factory=list)
    """Of its text, its reasoning or its arguments."""
    is_done: bool = False


class BlockReader(ReplyReader):
    call_id_field: str

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.blocks: list[Block] = []

    @abstractmethod
    def read_event(self, event: Chunk) -> bool:
        """False if the event is not one of the protocol's."""

    def read_chunk(self, chunk: Chunk) -> None:
        if self.ended or chunk is DONE:  # A gateway adds `[DONE]` to a cut stream too.
            return
        try:
            is_known = self.read_event(chunk)
        except (LookupError, TypeError, AttributeError):
            raise TransientError("The provider sent an event that is malformed.") from None
        if not is_known and "type" not in chunk and is_error(chunk):
            raise self.classify(chunk)

    def extend(self, block: Block, piece: str, shown_as: type[Delta] | None) -> None:
        if type(piece) is not str:
            raise TypeError
        if piece:
            block.pieces.append(piece)
            if shown_as:
                self.add(shown_as, piece)
            else:
                self.pieces_read += 1

    def so_far(self) -> Reply:
        self.calls = CallAssembler()
        for block in self.blocks:
            if block.kind == "call":
                call_id, name = block.fields.get(self.call_id_field), block.fields.get("name")
                self.calls.add_call(call_id, name or "unnamed", block.pieces)
        return super().so_far()


def arguments_text(given: Any) -> str:
    """Some servers send an object, where the protocol has its text."""
    return given if isinstance(given, str) else encode(storable(given)).decode()


def item_for(block: Block, fields: Body) -> Item:
    return Item(block.kind, fields, sum(map(len, block.pieces)) if block.kind == "text" else 0)


def fits(items: tuple[Item, ...], message: Message) -> bool:
    """Whether the items have a place for each part of the message. A hook may have changed it."""
    kinds = [item.kind for item in items]
    return kinds.count("call") == len(message.calls) and ("text" in kinds or not message.content)


def in_order(items: tuple[Item, ...], message: Message) -> Iterator[tuple[Body, str | Call | None]]:
    """Each item's fields, with its part of the message's text or its call."""
    calls, text = iter(message.calls), message.content
    last_text = next((item for item in reversed(items) if item.kind == "text"), None)
    for item in items:
        if item.kind == "text":
            length = len(text) if item is last_text else item.length
            yield item.fields, text[:length]
            text = text[length:]
        else:
            yield item.fields, next(calls) if item.kind == "call" else None


def event(data: Body) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), encode(data))


class BlockWriter:
    """Turns a reply's deltas and calls into blocks, each closed when the next one opens."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []

    def open(self, block: Block) -> bytes:
        raise NotImplementedError

    def piece(self, block: Block, text: str) -> bytes:
        raise NotImplementedError

    def close(self, block: Block) -> bytes:
        raise NotImplementedError

    def delta(self, delta: Delta) -> bytes:
        kind: Literal["text", "own"] = "text" if type(delta) is Token else "own"
        is_open = self.blocks and self.blocks[-1].kind == kind
        return (b"" if is_open else self._begin(Block(kind, {}))) + self.arguments(delta.text)

    def start_call(self, call: Call) -> bytes:
        return self._begin(Block("call", {"id": call.id, "name": call.name}))

    def arguments(self, piece: str) -> bytes:
        self.blocks[-1].pieces.append(piece)
        return self.piece(self.blocks[-1], piece)

    def close_last(self) -> bytes:
        return self.close(self.blocks[-1]) if self.blocks else b""

    def _begin(self, block: Block) -> bytes:
        closing = self.close_last()
        self.blocks.append(block)
        return closing + self.open(block)


def blocks_of(reply: Reply) -> list[Block]:
    texts = [Block("own", {}, [reply.reasoning]), Block("text", {}, [reply.text])]
    calls = [Block("call", {"id": c.id, "name": c.name}, [c.arguments]) for c in reply.calls]
    return [block for block in texts if block.pieces[0]] + calls
