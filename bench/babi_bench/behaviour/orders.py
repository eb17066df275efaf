"""What a probe tells the agent's worker, and what it gets back. Each travels as a turn's text."""

from typing import Any, Literal

from msgspec import Struct

from babi_common.events import Usage
from babi_common.stock import Expertise, Feature, Option


class Build(Struct, tag=True, kw_only=True):
    is_stock: bool
    needs: Feature | None
    option: Option | None
    """The probe's option, which is on only with `use_option`."""
    use_option: bool
    session_id: str
    tools: list[str]
    """Each as `module:name`, like `output_type`."""
    output_type: str = ""
    helper: Expertise | None = None
    skills: tuple[Expertise, ...] = ()
    stored: bool = False
    traced: bool = False
    context_tokens: int


class Ask(Struct, tag=True):
    prompts: dict[str, str]
    """By session. They run at the same time."""
    cancel_on: str = ""
    """Cancel the turn once the journal has this event."""


class Decide(Struct, tag=True):
    approved: bool


class Resume(Struct, tag=True):
    pass


class RunWorkflow(Struct, tag=True):
    source: str
    resume: bool = False


class Close(Struct, tag=True):
    pass


Order = Build | Ask | Decide | Resume | RunWorkflow | Close


class Result(Struct):
    ending: Literal["answer", "pause", "error", "cancelled", "not offered"]
    text: str = ""
    """For a `Build`, the name of the agent's option, if it has one."""
    output: Any = None
    usage: Usage = Usage()
    first_token_ms: float | None = None
    note: str = ""
    """For a `Build`, where the documentation points for the option that it lacks."""
