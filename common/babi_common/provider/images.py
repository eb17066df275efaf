"""Leaves out of a turn's requests the images that the provider refuses."""

from msgspec.structs import replace

from babi_common.messages import Image, Message

LEFT_OUT = "\n[You are not shown the image, because the provider refused it. Say so if it matters.]"


class ImageFilter:
    """The transcript keeps every image, since another model may take it."""

    def __init__(self) -> None:
        self._refused: dict[int, Image] = {}
        """By identity, since the same image may be attached again."""
        self._sent: list[Message] = []

    def apply(self, messages: list[Message]) -> dict[int, Message]:
        """What to send in place of each message with refused images, by position."""
        self._sent = list(messages)
        if not self._refused:
            return {}
        return {
            at: replace(message, content=message.content + LEFT_OUT, images=())
            for at, message in enumerate(messages)
            if any(id(image) in self._refused for image in message.images)
        }

    @property
    def were_sent(self) -> bool:
        return bool(self._images_in(self._sent))

    def leave_out_more(self) -> bool:
        """Earlier images go first, then those of the latest results. The prompt's own never do."""
        latest = len(self._sent) - 1
        while self._sent[latest].role == self._sent[latest - 1].role == "tool":
            latest -= 1
        images = self._images_in(self._sent[:latest])
        if not images and self._sent[latest].role == "tool":
            images = self._images_in(self._sent[latest:])
        self._refused |= {id(image): image for image in images}
        return bool(images)

    def _images_in(self, messages: list[Message]) -> list[Image]:
        return [image for m in messages for image in m.images if id(image) not in self._refused]
