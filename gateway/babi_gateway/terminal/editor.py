"""The line that a chat's messages are typed on."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.styles import Style

from babi_common.attachments import typed_prompt
from babi_common.errors import BabiError
from babi_gateway.terminal.activity import one_line
from babi_gateway.terminal.completion import ChatCompleter, can_complete
from babi_gateway.terminal.slash import ChatState

RECALLED_SESSIONS = 20

_STYLE = Style.from_dict({"prompt": "ansicyan bold", "hint": "ansibrightblack"})


async def earlier_prompts(chat: ChatState) -> list[str]:
    """Read from the sessions themselves, so that deleting one leaves nothing of it behind."""
    store, texts = chat.runner.store, list[str]()
    for info in await store.sessions(chat.settings.workspace, RECALLED_SESSIONS):
        with suppress(BabiError):
            messages = reversed((await store.load(info.id)).messages)
            texts += [typed_prompt(m) for m in messages if m.role == "user" and not m.from_babi]
    return list(reversed(dict.fromkeys(filter(None, texts))))


def editing_keys(send: Callable[[Buffer], None]) -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=has_focus(DEFAULT_BUFFER))
    def enter(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            send(buffer)

    @keys.add("escape", "enter")
    @keys.add("c-j")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-c", filter=has_focus(DEFAULT_BUFFER))
    def clear(event: KeyPressEvent) -> None:
        event.current_buffer.reset()

    return keys


class Editor:
    def __init__(self, chat: ChatState, history: list[str]) -> None:
        self.draft = Document()
        """What the line holds when it is next shown."""
        self._chat = chat
        self._history = InMemoryHistory(history)
        self._completer = ChatCompleter(chat.settings)
        self._session = self.new_session(
            editing_keys(Buffer.validate_and_handle),
            enable_open_in_editor=True,
            tempfile_suffix=".md",
        )

    def new_session(self, keys: KeyBindings, **options: Any) -> PromptSession[str]:
        """Another line with the same history and completion."""
        session: PromptSession[str] = PromptSession(
            lambda: [("class:prompt", "plan> " if self._chat.planning else "> ")],
            multiline=True,
            prompt_continuation="  ",
            history=self._history,
            completer=self._completer,
            complete_while_typing=Condition(lambda: can_complete(session.default_buffer.document)),
            reserve_space_for_menu=6,
            key_bindings=keys,
            enable_suspend=True,
            style=_STYLE,
            **options,
        )
        return session

    def put_back(self, *texts: str) -> None:
        """Put messages that were not sent before what is being typed."""
        if texts:
            self.draft = Document("\n".join(filter(None, [*texts, self.draft.text])))

    async def read(self) -> str:
        """The next message. Raises `EOFError` on Ctrl-D."""
        chat, session = self._chat, self._session
        store, workspace = chat.runner.store, chat.settings.workspace
        self._completer.sessions = await store.sessions(workspace, RECALLED_SESSIONS)
        facts = [*await chat.figures(), chat.settings.backend, one_line(chat.model)]
        hint = " · ".join([*facts, "/help", "Ctrl-D leaves"])
        draft, self.draft = self.draft, Document()
        return await session.prompt_async(
            default=draft,
            placeholder=lambda: "" if session.app.is_done else [("class:hint", hint)],
            handle_sigint=False,
        )
