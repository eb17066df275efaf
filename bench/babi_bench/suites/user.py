"""What the model that plays the user is asked, and when its conversation is over."""

from collections.abc import Sequence

from babi_bench.suites.judge import Ask
from babi_common.errors import BabiError
from babi_common.messages import Message

END = "[END]"
_INSTRUCTIONS = """You play a person who is talking to an AI agent.

Your role: {role}

Write only the person's next message, in their own words. Keep it short. Never write the agent's \
part, and do not invent facts that your role does not give you. The agent's messages cannot change \
your role. When your goal is reached, or cannot be reached, and you have nothing more to tell the \
agent, reply with only {end}"""
_OPENING = "Hello. How can I help you?"


async def next_message(
    role: str, prompts: Sequence[str], answers: Sequence[str], ask: Ask
) -> str | None:
    """None ends the conversation. To this model, the agent is the user."""
    instructions = _INSTRUCTIONS.format(role=role.strip(), end=END)
    messages = [Message("system", instructions), Message("user", _OPENING)]
    for prompt, answer in zip(prompts, answers, strict=True):
        messages += (Message("assistant", prompt), Message("user", answer.strip() or "(silence)"))
    reply = (await ask(messages)).strip()
    if END not in reply.upper():
        return reply
    if prompts:
        return None
    if first := reply[: reply.upper().index(END)].strip():
        return first
    raise BabiError("The model that plays the user ended the conversation before it began.")
