"""What a framework's stock agent is: its own defaults, with no repair and no Runner.

Stock agents can lose data, so only the harness runs them, in throwaway workspaces.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from babi_common.events import Usage

ENTRY_POINT_GROUP = "babi.stock_agents"


@dataclass(frozen=True)
class StockTool:
    name: str
    description: str
    parameters: dict[str, Any]
    call: Callable[..., Awaitable[str]]
    """Takes the arguments by keyword, as the framework parsed them."""


@dataclass(frozen=True)
class StockSetup:
    base_url: str
    api_key: str
    model: str
    system_prompt: str
    tools: list[StockTool]
    show_text: Callable[[str], None]


@dataclass(frozen=True)
class StockAnswer:
    text: str
    steps: int
    usage: Usage


class StockAgent(Protocol):
    """Built from a `StockSetup` for one session, whose history it keeps in its own way."""

    async def ask(self, prompt: str) -> StockAnswer: ...
