"""What a server has shown about itself, and how later requests are fitted to it."""

import re
from dataclasses import dataclass, field
from typing import Any

from babi_common.provider.adjustments import Adjustments
from babi_common.provider.codec import Body, Reply, accepted_id
from babi_common.provider.markup import opens_reasoning
from babi_common.provider.truncation import ContextLimit

# A request means the same without these, or nearly. The likeliest come first.
_OPTIONAL_FIELDS = (
    *("stream_options", "parallel_tool_calls", "store", "prompt_cache_key", "cache_control"),
    *("eager_input_streaming", "tool_stream", "preserve_thinking", "block_binding"),
    *("temperature", "enable_thinking", "enable_search", "reasoning_effort", "output_config"),
    *("reasoning_content", "reasoning_details", "strict", "include", "phase"),
    *("thinking", "reasoning"),
)
# The limit on output is never dropped, but servers know it by different names.
_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_REFUSED = (
    r"(?:unsupported|unrecogni[sz]ed|unknown|unexpected|extra_forbidden|extra inputs|deprecated"
    r"|additional propert|(?:not|n't) (?:support|permitted|allowed|recogni[sz]ed)|不支持)"
)
_BAD_VALUE = re.compile(
    r"(unsupported|invalid|unknown)[_ ](value|variant)|supported values|function tools", re.I
)
_CALL_ID = re.compile(
    r"(tool.call.id|call_id|tool_use\.id|tool_use_id|tool_calls\W+\d+\W+id).{0,100}"
    r"(must be|should (be|match)|too long|length|pattern|letters)",
    re.IGNORECASE,
)
_SHORT_ID = re.compile("[A-Za-z0-9]{9}")
"""Every provider is known to take this form."""
_ID_FIELDS = {"id", "tool_call_id", "call_id", "tool_use_id"}
_USER_DATA = {"input_schema", "parameters", "input"}


@dataclass
class Profile:
    """Of one model at one server. It lasts as long as the Runner, so each is learned once."""

    fields: dict[str, str | None] = field(default_factory=dict)
    """Each refused field's other name, or None to leave it out."""
    short_ids: bool = False
    alternate_roles: bool = False
    starts_in_reasoning: bool = False
    """The chat template writes the tag that opens the reasoning."""
    context: ContextLimit = field(default_factory=ContextLimit)
    adjustments: Adjustments = field(default_factory=Adjustments)

    def saw_reply(self, reply: Reply, reasoning_in_text: str) -> None:
        is_unopened = reasoning_in_text.strip() and not opens_reasoning(reply.text)
        self.starts_in_reasoning = bool(is_unopened and not reply.reasoning)

    def adapt(self, body: Body, call_ids: set[str], kept: Body) -> Body:
        """The body as the server takes it. The fields in `kept` are the user's own."""
        if not (self.fields or self.short_ids):
            return body

        def adapted(value: Any, is_top: bool = False) -> Any:
            if isinstance(value, list):
                return list(map(adapted, value))
            if not isinstance(value, dict):
                return value
            result = {}
            for key, item in value.items():
                if is_top and key in kept:
                    result[key] = item
                elif key in _ID_FIELDS and self.short_ids and str(item) in call_ids:
                    result[key] = _short_id(item)
                elif name := self.fields.get(key, key):
                    result[name] = item if key in _USER_DATA and not is_top else adapted(item)
            return result

        changed: Body = adapted(body, is_top=True)
        return changed

    def learn(self, signs: str, sent: Body, kept: Body) -> str | None:
        """What to change after this refusal of `sent`, in words. None if nothing can help."""
        if _CALL_ID.search(signs) and not (self.short_ids and _has_only_short_ids(sent)):
            self.short_ids = True
            return "The provider wants its own form of call id."
        present = {key for key, _ in _items(sent)} - {key for key, _ in _items(kept)}
        for name in filter(present.__contains__, (*_OTHER_NAME, *_OPTIONAL_FIELDS)):
            word = rf"(?<![\w-]){name}(?![\w-])"
            if not re.search(f"{word}.{{0,80}}{_REFUSED}|{_REFUSED}.{{0,80}}{word}", signs, re.I):
                continue
            # A model that fixes its temperature calls any other an unsupported value.
            if (name != "temperature" and _BAD_VALUE.search(signs)) or name in self.fields.values():
                return None
            other = self.fields[name] = _OTHER_NAME.get(name)
            remedy = f"sent as `{other}`" if other else "left out"
            return f"The provider does not take `{name}`, so it is {remedy}."
        return None


def _short_id(call_id: str) -> str:
    return accepted_id(call_id, _SHORT_ID)


def _has_only_short_ids(body: Body) -> bool:
    ids = [str(item) for key, item in _items(body) if key in _ID_FIELDS - {"id"}]
    return ids == list(map(_short_id, ids))


def _items(value: Any, is_top: bool = True) -> list[tuple[str, Any]]:
    """The protocol's own fields at any depth, without those of schemas and arguments."""
    if isinstance(value, list):
        return [pair for item in value for pair in _items(item, False)]
    if not isinstance(value, dict):
        return []
    inner = [item for key, item in value.items() if is_top or key not in _USER_DATA]
    return [*value.items(), *_items(inner)]
