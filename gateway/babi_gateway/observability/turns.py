"""Pairs each event with the start of its turn, which names the backend and the model."""

from collections.abc import Callable

from babi_common.bus import Listener
from babi_common.events import Event, Outcome, Reasoning, Token, TurnStart

Observer = Callable[[TurnStart, Event], None]


def within_turns(*observers: Observer) -> Listener:
    """A listener for all sessions. It passes over tokens, and events outside any turn."""
    turns: dict[str, TurnStart] = {}

    def listen(session_id: str, event: Event) -> None:
        if isinstance(event, Token | Reasoning):
            return
        if isinstance(event, TurnStart):
            turns[session_id] = event
        turn = turns.pop(session_id, None) if isinstance(event, Outcome) else turns.get(session_id)
        if turn:
            for observer in observers:
                observer(turn, event)

    return listen
