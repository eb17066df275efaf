"""The codec of each protocol. Apart from the client, so that reading a record loads no network."""

from babi_common.provider import anthropic, chat, dashscope, responses
from babi_common.provider.codec import Codec
from babi_common.settings import ProtocolName

CODECS: dict[ProtocolName, Codec] = {
    "chat": chat,
    "responses": responses,
    "anthropic": anthropic,
    "dashscope": dashscope,
}
