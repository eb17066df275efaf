"""Checks that each template reads only what will be there when it is rendered."""

from typing import Any

from babi_common.errors import did_you_mean
from babi_common.flows.graph import Flow, Step, variable_for
from babi_common.flows.templates import Template
from babi_common.yamlfiles import YamlFile

_OPEN_ENDED = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref")


def check_references(file: YamlFile, flow: Flow) -> None:
    by_variable: dict[str, Step] = {}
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
            for key, template in (("prompt", step.prompt), ("when", step.when)):
                if template and (cause := _fault(template, by_variable, bits, earlier[name])):
                    raise file.error(cause, "steps", step.name, key)


def _fault(
    template: Template, by_variable: dict[str, Step], bits: dict[str, int], earlier: int
) -> str | None:
    for variable in sorted(template.variables - {"input"}):
        if variable not in by_variable:
            hint = did_you_mean(variable, ["input", *by_variable])
            return f"`{variable}` is neither `input` nor a step.{hint}"
        if not earlier & bits[name := by_variable[variable].name]:
            return f"`{name}` may not have run yet. Add it to this step's `needs`."
    for variable, *fields in sorted(template.fields):
        if variable == "input":
            return f"`input` is text and has no field `{fields[0]}`."
        # A fallback's output is read under the name of the step that it stands in for.
        for step in by_variable[variable].chain:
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
