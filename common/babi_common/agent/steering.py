"""Messages that the user sends while a turn runs."""

from babi_common.agent.context import Context
from babi_common.attachments import attachment_names, typed_prompt
from babi_common.errors import InputError
from babi_common.events import UserMessage
from babi_common.messages import Message

MAX_WAITING = 100


class Steering:
    """They wait for the next step, since nothing may come between a call and its result."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.waiting: list[Message] = []
        self._is_open = True

    def add(self, message: Message) -> bool:
        """False if the turn has ended."""
        if len(self.waiting) >= MAX_WAITING:
            raise InputError(f"{MAX_WAITING} messages already wait for the turn's next step.")
        if self._is_open:
            message.steers = True
            self.waiting.append(message)
        return self._is_open

    def take(self) -> list[Message]:
        """Remove those that still wait."""
        taken, self.waiting = self.waiting, []
        return taken

    def deliver(self) -> bool:
        """Move them to the transcript. Returns whether there were any."""
        for message in (taken := self.take()):
            self.context.session.messages.append(message)
            self.context.emit(UserMessage(typed_prompt(message), attachment_names(message)))
        return bool(taken)

    def close(self) -> None:
        """What the turn did not reach is stored for the next one."""
        self._is_open = False
        self.deliver()
