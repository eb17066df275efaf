"""The line that a chat's messages are typed on."""

from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import has_focus
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.styles import Style

from babi_common.attachments import typed_prompt
from babi_common.backends import backend_names
from babi_common.errors import BabiError
from babi_common.session.records import SessionInfo
from babi_gateway.terminal.activity import one_line
from babi_gateway.terminal.slash import COMMANDS, ChatState

RECALLED_SESSIONS = 20

_STYLE = Style.from_dict({"prompt": "ansicyan bold", "hint": "ansibrightblack"})


async def earlier_prompts(chat: ChatState) -> list[str]:
    """Read from the sessions themselves, so that deleting one leaves nothing of it behind."""
    store, texts = chat.runner.store, list[str]()
    for info in await store.sessions(chat.settings.workspace, RECALLED_SESSIONS):
        with suppress(BabiError):
            messages = reversed((await store.load(info.id)).messages)
            texts += [typed_prompt(m) for m in messages if m.role == "user" and not m.from_babi]
    return list(reversed(dict.fromkeys(texts)))


class _Commands(Completer):
    def __init__(self) -> None:
        self.sessions: list[SessionInfo] = []

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        name, space, start = document.text_before_cursor.partition(" ")
        choices: dict[str, str] = {}
        if name.startswith("/") and not space:
            choices, start = {f"/{key}": command.help for key, command in COMMANDS.items()}, name
        elif name == "/backend":
            choices = dict.fromkeys(backend_names(), "")
        elif name == "/resume":
            choices = {info.id: one_line(info.title, 60) for info in self.sessions}
        for choice, about in choices.items():
            if choice.startswith(start):
                yield Completion(choice, -len(start), display_meta=about)


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=has_focus(DEFAULT_BUFFER))
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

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
        self._chat = chat
        self._commands = _Commands()
        self._session = PromptSession[str](
            multiline=True,
            prompt_continuation="  ",
            history=InMemoryHistory(history),
            completer=self._commands,
            reserve_space_for_menu=4,
            key_bindings=_keys(),
            enable_open_in_editor=True,
            tempfile_suffix=".md",
            enable_suspend=True,
            style=_STYLE,
        )

    async def read(self) -> str:
        """The next message. Raises `EOFError` on Ctrl-D."""
        chat = self._chat
        store, workspace = chat.runner.store, chat.settings.workspace
        self._commands.sessions = await store.sessions(workspace, RECALLED_SESSIONS)
        hint = f"{chat.settings.backend} · {one_line(chat.model)} · /help · Ctrl-D leaves"
        return await self._session.prompt_async(
            [("class:prompt", "plan> " if chat.planning else "> ")],
            placeholder=lambda: "" if self._session.app.is_done else [("class:hint", hint)],
            handle_sigint=False,
        )
