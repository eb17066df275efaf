"""A workflow: its file format, the checked graph that is built from it, and its picture."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from babi_common.flows.templates import Template
from babi_common.settings import Role
from babi_common.text import shortened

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


class Check(Struct, frozen=True, forbid_unknown_fields=True):
    run: str
    """A command that ends a loop by succeeding."""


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
    run: str | None = None
    allow_failure: bool = False
    network: bool = False

    until: str | bool | Check | None = None
    max_rounds: Annotated[int, Meta(ge=1, le=100)] | None = None
    timeout: Annotated[float, Meta(gt=0)] | None = None
    retries: Annotated[int, Meta(ge=0, le=20)] = 0
    on_failure: str = "abort"
    """`abort`, `skip`, or the name of a fallback step."""

    @property
    def until_text(self) -> str | None:
        if isinstance(self.until, Check):
            return f"`{self.until.run.strip()}` succeeds"
        return None if self.until is None else str(self.until)


class FlowSpec(Struct, frozen=True, forbid_unknown_fields=True):
    steps: Annotated[dict[str, Any], Meta(min_length=1, max_length=20_000)]
    output: str | None = None
    agents: dict[str, Any] = {}
    description: str = ""
    max_parallel: Annotated[int, Meta(ge=1, le=1000)] = 16


@dataclass(eq=False)
class Node:
    """A step, with its templates compiled and its references resolved."""

    name: str
    spec: StepSpec
    needs: tuple[str, ...]
    prompt: Template
    """For a step with `run`, its command."""
    when: Template | None
    until: Template | None
    schema: dict[str, Any] | None
    nested: Flow | None
    fallback: Node | None = None

    @property
    def kind(self) -> Literal["agent", "conversation", "flow", "command"]:
        if self.spec.run is not None:
            return "command"
        return "flow" if self.nested else "conversation" if self.spec.conversation else "agent"

    @property
    def templates(self) -> dict[str, Template]:
        """By their keys in the file."""
        main = "run" if self.kind == "command" else "prompt"
        given = {main: self.prompt, "when": self.when, "until": self.until}
        return {key: template for key, template in given.items() if template}

    @property
    def chain(self) -> list[Node]:
        """This step, its fallback, that one's fallback and so on."""
        steps = [self]
        while steps[-1].fallback:
            steps.append(steps[-1].fallback)
        return steps

    @property
    def fingerprint(self) -> str:
        """Covers what its result depends on, but not how hard it is tried."""
        spec = self.spec
        what = [spec.prompt, spec.role, spec.agent, spec.when, spec.flow, spec.conversation]
        # Only those that are set, so that the stored fingerprints of other steps still match.
        newer = [each for each in (spec.run, spec.until) if each is not None]
        encoded = msgspec.json.encode([*what, self.schema, *newer], enc_hook=str)
        return hashlib.sha256(encoded).hexdigest()[:16]


@dataclass
class Flow:
    path: Path
    steps: dict[str, Node]
    """The steps to schedule, each after those that it needs. A fallback is in `Node.fallback`."""
    waits_for: dict[str, tuple[str, ...]]
    output: str
    agents: dict[str, Role]
    max_parallel: int

    @property
    def reads_input(self) -> bool:
        steps = [step for scheduled in self.steps.values() for step in scheduled.chain]
        return any(
            "input" in template.variables
            for step in steps
            for key, template in step.templates.items()
            if not (key == "prompt" and step.nested and not step.nested.reads_input)
        )

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Node]]:
        """Every step by its full name, such as `outer/inner`."""
        for scheduled in self.steps.values():
            for step in scheduled.chain:
                yield prefix + step.name, step
                if step.nested:
                    yield from step.nested.walk(f"{prefix}{step.name}/")


def variable_for(step_name: str) -> str:
    return step_name.replace("-", "_")


def mermaid(flow: Flow) -> str:
    return "\n".join(["flowchart TD", *_mermaid_lines(flow, count(1), "  ")])


def _mermaid_lines(flow: Flow, numbers: Iterator[int], indent: str) -> Iterator[str]:
    # Numbered ids, since a step may be called `end` or any other word of Mermaid's.
    steps = {step.name: step for scheduled in flow.steps.values() for step in scheduled.chain}
    ids = {name: f"n{next(numbers)}" for name in steps}
    for name, step in steps.items():
        spec = step.spec
        notes = [spec.backend, spec.approval and "needs approval"]
        notes.append(None if spec.when is None else f"when {spec.when}")
        notes.append(spec.run and f"runs {shortened(' '.join(spec.run.split()), 60)}")
        label = "<br>".join(_escaped(str(part)) for part in [name, *notes] if part)
        if step.nested:
            yield f'{indent}subgraph {ids[name]} ["{label}"]'
            yield from _mermaid_lines(step.nested, numbers, f"{indent}  ")
            yield f"{indent}end"
        else:
            yield f'{indent}{ids[name]}["{label}"]'
    for name, step in steps.items():
        yield from (f"{indent}{ids[need]} --> {ids[name]}" for need in step.needs)
        if until := step.spec.until_text:
            label = _escaped(f"until {until}, at most {step.spec.max_rounds} rounds")
            yield f'{indent}{ids[name]} -. "{label}" .-> {ids[name]}'
        if step.fallback:
            yield f"{indent}{ids[name]} -. on failure .-> {ids[step.fallback.name]}"


def _escaped(text: str) -> str:
    return "".join(c if c.isalnum() or c in " _-.,='()" else f"#{ord(c)};" for c in text)
