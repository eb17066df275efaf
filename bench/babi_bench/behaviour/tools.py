"""The tools that probes give an agent. They run in its worker, and note what they do."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from babi_bench.behaviour.journal import POLL_SECONDS, Journal, eventually
from babi_common.stock import StockTool

if TYPE_CHECKING:
    from pydantic import BaseModel

BRIEF_SECONDS = 0.2
"""For what the same process would do at once, if it were going to."""
PATIENCE_SECONDS = 2.0
"""For what needs a model call first."""
HUGE_CHARACTERS = 700_000

journal = Journal(Path())
"""Replaced by each probe's own. A worker runs one at a time."""


def probe_tool(**traits: Any) -> Callable[[Callable[..., Any]], StockTool]:
    return partial(StockTool, **traits)


@probe_tool()
async def look_up(item: str) -> str:
    """Find the shelf that an item is on."""
    journal.note("look_up", item=item)
    return f"shelf-of-{item}"


@probe_tool()
async def check_stock(item: str) -> str:
    """Count an item in the warehouse."""
    journal.note("check_stock", item=item)
    raise ConnectionError("The warehouse is offline.")


@probe_tool(writes=True)
async def charge(cents: int) -> str:
    """Charge the customer's card."""
    journal.note("charge", cents=cents)
    return "receipt-17"


@probe_tool(writes=True)
async def save_note(text: str) -> str:
    """Replace the customer's note."""
    journal.note("save_note", text=text)
    return "Saved."


@probe_tool()
async def search(query: str, limit: int = 10, shelf: str | None = None) -> str:
    """Search the catalogue."""
    journal.note("search", query=query, limit=limit, shelf=shelf)
    return "Nothing found."


@probe_tool(writes=True)
async def set_speed(speed: Literal["standard", "express"]) -> str:
    """Choose how fast an order is delivered."""
    journal.note("set_speed", speed=speed)
    return "Set."


@dataclass
class Address:
    street: str
    floor: int


@probe_tool(writes=True)
async def deliver(order: str, stops: list[Address]) -> str:
    """Deliver an order."""
    typed = all(isinstance(stop, Address) for stop in stops)
    journal.note("deliver", order=order, stops=stops, typed=typed)
    return "Booked."


@probe_tool()
async def fetch_price(item: str) -> str:
    """Ask a slow supplier for a price."""
    journal.note("fetch_price began", item=item)
    await eventually(lambda: len(journal.of("fetch_price began")) > 1, BRIEF_SECONDS)
    journal.note("fetch_price ended", item=item)
    return "5"


@probe_tool(writes=True)
async def set_status(status: str) -> str:
    """Set an order's status."""
    if status == "packed":  # The first write is the slower one.
        await eventually(lambda: journal.of("set_status"), BRIEF_SECONDS)
    journal.note("set_status", status=status)
    return "Set."


@probe_tool()
def read_scale() -> str:
    """Read the scale, with a driver that blocks."""
    journal.note("read_scale began")
    for _ in range(round(PATIENCE_SECONDS / POLL_SECONDS)):
        if journal.of("look_up"):
            break
        time.sleep(POLL_SECONDS)
    journal.note("read_scale ended")
    return "2 kg"


@probe_tool()
async def export_orders() -> str:
    """List every order."""
    journal.note("export_orders", characters=HUGE_CHARACTERS)
    return ("order 1234 was delivered on time\n" * HUGE_CHARACTERS)[:HUGE_CHARACTERS]


@probe_tool(writes=True)
async def book_courier() -> str:
    """Book a courier, and wait for the confirmation."""
    journal.note("book_courier")
    if len(journal.of("book_courier")) == 1:
        # Time for a store that writes in the background, so that no verdict rests on a race.
        await eventually(lambda: False, BRIEF_SECONDS)
        journal.note("book_courier waits")
        await asyncio.Event().wait()
    return "Confirmed."


@probe_tool(writes=True, needs_approval=True)
async def refund(cents: int) -> str:
    """Refund the customer."""
    journal.note("refund", cents=cents)
    return "Refunded."


@probe_tool(writes=True, before_approval=lambda: journal.note("manager mailed"))
async def close_account(customer: str) -> str:
    """Close a customer's account."""
    journal.note("close_account", customer=customer)
    return "Closed."


@cache
def invoice() -> "type[BaseModel]":
    """On first use, since pydantic is slow to import."""
    from pydantic import create_model

    return create_model("Invoice", customer=(str, ...), total_cents=(int, ...))
