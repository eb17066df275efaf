"""A workflow file, as people write it."""

from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta, Struct

from babi_common.settings import Role

FilePath = Annotated[str, Meta(pattern=r"^[^\0]+$")]


class RoleSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    description: str = ""
    role: str = ""
    tools: frozenset[str] | None = None
    skills: frozenset[str] | None = None
    model: str | None = None
    backend: str | None = None

    def as_role(self, name: str) -> Role:
        role = Role(name, self.role, self.tools, self.skills, description=self.description)
        return replace(role, model=self.model, backend=self.backend)


class Conversation(Struct, frozen=True, forbid_unknown_fields=True):
    agents: Annotated[tuple[str, ...], Meta(min_length=2, max_length=20)]
    rounds: Annotated[int, Meta(ge=1, le=50)]
    until: Annotated[str, Meta(min_length=1)] | None = None
    """Text that ends the conversation when an agent says it."""


class StepSpec(RoleSpec, frozen=True, kw_only=True):
    prompt: str = "{{ input }}"
    needs: tuple[str, ...] | str = ()
    when: str | bool | None = None
    approval: bool = False

    agent: str | None = None
    team: tuple[str, ...] | None = None
    schema: dict[str, Any] | FilePath | None = None
    flow: FilePath | None = None
    conversation: Conversation | None = None

    timeout: Annotated[float, Meta(gt=0)] | None = None
    retries: Annotated[int, Meta(ge=0, le=20)] = 0
    on_failure: str = "abort"
    """`abort`, `skip`, or the name of the step that stands in."""


class FlowSpec(Struct, frozen=True, forbid_unknown_fields=True):
    steps: Annotated[dict[str, Any], Meta(min_length=1, max_length=20_000)]
    output: str | None = None
    agents: dict[str, Any] = {}
    description: str = ""
    max_parallel: Annotated[int, Meta(ge=1, le=1000)] = 16
