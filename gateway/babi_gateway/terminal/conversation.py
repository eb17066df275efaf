"""What a chat keeps from one message to the next."""

from dataclasses import dataclass, field

from babi_common.events import Usage
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.runner import Runner
from babi_common.session.records import SessionState
from babi_common.session.store import Session
from babi_common.settings import Settings


@dataclass
class Conversation:
    runner: Runner
    settings: Settings
    session_id: str
    verbose: bool = False
    planning: bool = False
    usage: Usage = field(default_factory=Usage)
    """Since the chat began, with workers' and summaries' tokens."""

    @property
    def model(self) -> str:
        return resolve_endpoint(self.settings).model

    async def stored(self) -> Session | None:
        """None until the session has its first message."""
        return await self.runner.store.find(self.session_id)

    async def state(self) -> SessionState:
        session = await self.stored()
        return session.state if session else SessionState()
