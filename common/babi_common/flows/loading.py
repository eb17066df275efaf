"""Reads a workflow and refuses a bad one, with place and cause, before any model call."""

import graphlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from babi_common.agent.structured import check_schema, load_schema
from babi_common.backends import backend_names
from babi_common.errors import InputError, did_you_mean
from babi_common.features.delegation import load_agents
from babi_common.flows.graph import Check, Flow, FlowSpec, Node, RoleSpec, StepSpec, variable_for
from babi_common.flows.quoting import command_template
from babi_common.flows.templates import Template, condition_template, prompt_template
from babi_common.settings import Role, Settings
from babi_common.yamlfiles import YamlFile

MAX_DEPTH = 10
MAX_STEPS = 20_000
POLICIES = ("abort", "skip")
_AGENT_KEYS = ("role", "tools", "skills", "model", "backend", "agent", "team", "schema")
_OPEN_ENDED = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref")
_KINDS = ("flow", "conversation", "run")
_COMMAND_OUTPUT: dict[str, Any] = {"properties": {"passed": {}, "exit_code": {}, "output": {}}}
"""Of a step with `allow_failure`."""


def load_flow(path: Path, settings: Settings | None = None, *, root: Path | None = None) -> Flow:
    """With `settings`, steps may also use the user's named agents. `root` confines its files."""
    agents = load_agents(settings).items if settings else []
    return _Loader({agent.name: agent for agent in agents}, root).load(Path(path), ())


@contextmanager
def _at(file: YamlFile, *place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise file.error(error.message, *place) from None


@dataclass
class _Loader:
    users_agents: dict[str, Role]
    root: Path | None
    steps_read: int = field(default=0, init=False)

    def load(self, path: Path, outer: tuple[Path, ...]) -> Flow:
        real = self._confined(path)
        if real in outer:
            raise InputError(f"{path} includes itself")
        if len(outer) >= MAX_DEPTH:
            raise InputError(f"workflows are nested more than {MAX_DEPTH} deep")
        file = YamlFile(path)
        spec = file.convert(FlowSpec)
        self.steps_read += len(spec.steps)
        if self.steps_read > MAX_STEPS:
            raise InputError(f"{path}: more than {MAX_STEPS:,} steps, counting nested ones")

        agents = self.users_agents | {name: _agent(file, name) for name in spec.agents}
        steps = {name: self._step(file, name, agents, (*outer, real)) for name in spec.steps}
        scheduled = _attach_fallbacks(file, steps)
        waits_for = _dependencies(file, steps, scheduled)
        order = _in_order(file, waits_for)
        output = spec.output or list(scheduled)[-1]
        if output not in scheduled:
            raise file.error(_not_a_step(output, steps), "output")
        ordered = {name: scheduled[name] for name in order}
        flow = Flow(real, ordered, waits_for, output, agents, spec.max_parallel)
        _check_references(file, flow)
        return flow

    def _confined(self, path: Path) -> Path:
        real = path.resolve()
        if self.root and not real.is_relative_to(self.root):
            raise InputError(f"{path} is outside the workspace, or the suite's folder")
        return real

    def _step(
        self, file: YamlFile, name: str, agents: dict[str, Role], outer: tuple[Path, ...]
    ) -> Node:
        place = ("steps", name)
        spec = file.convert(StepSpec, *place)
        if not re.fullmatch(r"[^\W\d][\w-]{0,63}", name) or name in ("input", *POLICIES):
            cause = "a step's name is letters, digits, _ and -, and not input, abort or skip"
            raise file.error(cause, *place)
        _check_keys(file, spec, name)
        _check_backend(file, spec, *place)
        named = {
            "agent": [spec.agent] if spec.agent else [],
            "team": spec.team or [],
            "conversation": spec.conversation.agents if spec.conversation else [],
        }
        for key, names in named.items():
            if unknown := [agent for agent in names if agent not in agents]:
                cause = f"there is no agent `{unknown[0]}`.{did_you_mean(unknown[0], agents)}"
                raise file.error(cause, *place, key)

        with _at(file, *place, "prompt" if spec.run is None else "run"):
            prompt = (
                prompt_template(spec.prompt) if spec.run is None else command_template(spec.run)
            )
        with _at(file, *place, "until"):
            until = None if spec.until is None else _until_template(spec.until)
        with _at(file, *place, "when"):
            when = None if spec.when is None else condition_template(spec.when)
        with _at(file, *place, "schema"):
            schema = self._schema(spec.schema, file.path.parent)
        with _at(file, *place, "flow"):
            nested = self.load(file.path.parent / spec.flow, outer) if spec.flow else None
        if nested:
            schema = nested.steps[nested.output].schema
        if spec.allow_failure:
            schema = _COMMAND_OUTPUT
        needs = (spec.needs,) if isinstance(spec.needs, str) else spec.needs
        return Node(name, spec, needs, prompt, when, until, schema, nested)

    def _schema(self, given: dict[str, Any] | str | None, folder: Path) -> dict[str, Any] | None:
        if isinstance(given, str):
            return load_schema(self._confined(folder / given))
        if given is not None:
            check_schema(given)
        return given


def _check_keys(file: YamlFile, spec: StepSpec, name: str) -> None:
    place, given = ("steps", name), file.data["steps"][name].keys()
    for kind in (kind for kind in _KINDS if kind in given):
        others = {*_KINDS, *_AGENT_KEYS} - {kind}
        if clash := given & (others - {"schema"} | {"prompt"} if kind == "run" else others):
            raise file.error(f"a step with `{kind}` cannot have this", *place, min(clash))
    if "prompt" not in given and spec.flow is None and spec.run is None:
        raise file.error("the step has no `prompt`, `run` or `flow`", *place)
    if spec.allow_failure and (spec.run is None or spec.schema is not None):
        raise file.error("this is for a step with `run` and no `schema`", *place, "allow_failure")
    if spec.network and spec.run is None and not isinstance(spec.until, Check):
        raise file.error("this is for a step with a command", *place, "network")
    if spec.until is not None and spec.max_rounds is None:
        raise file.error("a loop needs a limit. Add `max_rounds`.", *place, "until")
    if spec.until is None and spec.max_rounds is not None:
        raise file.error("this is for a step with `until`", *place, "max_rounds")


def _until_template(until: str | bool | Check) -> Template:
    return command_template(until.run) if isinstance(until, Check) else condition_template(until)


def _agent(file: YamlFile, name: str) -> Role:
    spec = file.convert(RoleSpec, "agents", name)
    _check_backend(file, spec, "agents", name)
    return spec.as_role(name)


def _check_backend(file: YamlFile, spec: RoleSpec, *place: str) -> None:
    # Never a dotted path: a workflow that came with a repository must not load code.
    if spec.backend is not None and spec.backend not in backend_names():
        cause = f"there is no backend `{spec.backend}`. Use {', '.join(backend_names())}."
        raise file.error(cause, *place, "backend")


def _attach_fallbacks(file: YamlFile, steps: dict[str, Node]) -> dict[str, Node]:
    """The steps that are nobody's fallback."""
    fallback_for: dict[str, str] = {}
    for name, step in steps.items():
        if (fallback := step.spec.on_failure) in POLICIES:
            continue
        place = ("steps", name, "on_failure")
        if fallback not in steps:
            hint = did_you_mean(fallback, [*POLICIES, *steps])
            raise file.error(f"`{fallback}` is not abort, skip or a step.{hint}", *place)
        if fallback in fallback_for:
            raise file.error(
                f"`{fallback}` is already the fallback of `{fallback_for[fallback]}`", *place
            )
        if step in steps[fallback].chain:
            raise file.error("the fallbacks form a cycle", *place)
        if steps[fallback].when:
            raise file.error("a fallback step cannot have this", "steps", fallback, "when")
        step.fallback, fallback_for[fallback] = steps[fallback], name
    return {name: step for name, step in steps.items() if name not in fallback_for}


def _dependencies(
    file: YamlFile, steps: dict[str, Node], scheduled: dict[str, Node]
) -> dict[str, tuple[str, ...]]:
    for name, step in steps.items():
        for position, need in enumerate(step.needs):
            if need not in scheduled:
                raise file.error(_not_a_step(need, steps), "steps", name, "needs", position)
    return {
        name: tuple(dict.fromkeys(need for link in step.chain for need in link.needs))
        for name, step in scheduled.items()
    }


def _in_order(file: YamlFile, waits_for: dict[str, tuple[str, ...]]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter(waits_for).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        cause = f"the steps form a cycle: {' -> '.join(cycle)}"
        raise file.error(cause, "steps", cycle[0], "needs") from None


def _not_a_step(name: str, steps: dict[str, Node]) -> str:
    if name in steps:
        return f"`{name}` is a fallback. Name the step that it replaces."
    return f"there is no step `{name}`.{did_you_mean(name, steps)}"


def _check_references(file: YamlFile, flow: Flow) -> None:
    """Each template must read only what will be there when it is rendered."""
    by_variable: dict[str, Node] = {}
    for name, step in flow.steps.items():
        if twin := by_variable.get(variable_for(name)):
            raise file.error(f"templates could not tell this from `{twin.name}`", "steps", name)
        by_variable[variable_for(name)] = step

    # Sets of steps as the bits of an integer, which keeps a long chain cheap.
    bits = {name: 1 << number for number, name in enumerate(flow.steps)}
    earlier: dict[str, int] = {}
    for name, scheduled in flow.steps.items():
        earlier[name] = 0
        for need in flow.waits_for[name]:
            earlier[name] |= earlier[need] | bits[need]
        for step in scheduled.chain:
            for key, template in step.templates.items():
                looping = step if step.until and key != "when" else None
                if cause := _bad_reference(template, by_variable, bits, earlier[name], looping):
                    raise file.error(cause, "steps", step.name, key)


def _bad_reference(
    template: Template,
    by_variable: dict[str, Node],
    bits: dict[str, int],
    earlier: int,
    looping: Node | None,
) -> str | None:
    """A step that loops can also read its own latest output, and the number of the round."""
    own = {variable_for(looping.name): [looping]} if looping else {}
    plain = {"input": "text"}
    if looping and "round" not in by_variable and "round" not in own:
        plain["round"] = "a number"
    for variable in sorted(template.variables - plain.keys() - own.keys()):
        if variable not in by_variable:
            hint = did_you_mean(variable, [*plain, *by_variable])
            return f"`{variable}` is neither `input` nor a step.{hint}"
        if not earlier & bits[name := by_variable[variable].name]:
            return f"`{name}` may not have run yet. Add it to this step's `needs`."
    for variable, *fields in sorted(template.fields):
        if variable in plain:
            return f"`{variable}` is {plain[variable]} and has no field `{fields[0]}`."
        # A fallback's output is read under the name of the step that it replaces.
        for step in own.get(variable) or by_variable[variable].chain:
            if step.schema is None and step.kind == "command":
                return (
                    f"`{step.name}` gives text, so it has no field `{fields[0]}`. With "
                    "`allow_failure: true` it has `passed`, `exit_code` and `output`."
                )
            if step.schema is None:
                return f"`{step.name}` has no `schema`, so it has no field `{fields[0]}`."
            if cause := _missing_field(step.schema, fields):
                return f"`{step.name}` {cause}"
    return None


def _missing_field(schema: Any, fields: list[str]) -> str | None:
    for name in fields:
        if not isinstance(schema, dict) or "properties" not in schema:
            return None
        if name not in schema["properties"]:
            if any(schema.get(key) for key in _OPEN_ENDED):
                return None
            return f"has no field `{name}` in its schema.{did_you_mean(name, schema['properties'])}"
        schema = schema["properties"][name]
    return None
