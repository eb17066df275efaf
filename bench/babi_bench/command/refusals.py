"""Runs that must not start, because they could not work, be trusted, or be safe."""

from collections.abc import Iterator
from pathlib import Path

from babi_bench.runs.records import Contestant, Manifest, ModelKind
from babi_bench.suites.task import Task
from babi_bench.suites.tools import refuse_unknown_tools
from babi_common import sandbox
from babi_common.errors import InputError
from babi_common.settings import Settings

# These steer Babi's own recovery and tools, which the other kinds are meant to run without.
_NOT_FOR = {
    **dict.fromkeys(
        ("fallback_model", "max_retries", "history", "context_tokens"), ("stock", "command")
    ),
    **dict.fromkeys(("permissions", "allowed_hosts", "max_delegation_depth"), ("command",)),
}


def refuse_unfit(
    tasks: list[Task], contestants: list[Contestant], kind: ModelKind, settings: Settings
) -> None:
    unscripted = [task.name for task in tasks if not (task.script or task.quirk)]
    if kind == "scripted" and unscripted:
        more = f" and {len(unscripted) - 1} more" if unscripted[1:] else ""
        raise InputError(
            f"The scripted model has no script for the task `{unscripted[0]}`{more}. Add a "
            "`script`, or name a real model with --model."
        )
    if kind == "live" and any(task.quirk for task in tasks):
        raise InputError("The fault suite plays its own provider. Run it without --model.")
    flow = next((task.name for task in tasks if task.flow), None)
    if flow and (unfit := [c.name for c in contestants if c.kind != "backend"]):
        raise InputError(f"The task `{flow}` is a workflow, which {unfit[0]} cannot run.")
    commands = [c.name for c in contestants if c.kind == "command"]
    if not commands:
        refuse_unknown_tools(tasks)
    if commands and settings.sandbox != "off":
        raise InputError(
            f"{commands[0]} would run a model's or a suite's code outside the sandbox, since it "
            "needs the network to reach the model. Use a container or a spare machine, with "
            "--sandbox off."
        )
    if kind != "scripted" or any(map(_runs_something, tasks)):
        require_sandbox(settings)


def _runs_something(task: Task) -> bool:
    """A file of prompts does not, on the scripted model."""
    return bool(task.quirk or task.checks or any(reply.tool_calls for reply in task.script))


def require_sandbox(settings: Settings) -> None:
    if settings.sandbox != "off" and (problem := sandbox.sandbox_problem()):
        raise InputError(
            f"This run would execute a model's or a suite's code, so it needs a sandbox. {problem}"
        )


def refuse_changes(path: Path, earlier: Manifest, now: Manifest) -> None:
    def facts(manifest: Manifest) -> dict[str, object]:
        return {
            "the kind of model": manifest.model_kind,
            "the provider": manifest.provider,
            "the list of contestants": [
                (c.name, c.kind, c.backend, c.model, *c.requirements) for c in manifest.contestants
            ],
            "the recording": manifest.replay_of,
            "the seed": manifest.seed,
        } | {f"the setting {name}": value for name, value in manifest.settings.items()}

    if now.suite_digest != earlier.suite_digest:
        raise InputError(f"Cannot resume {path}: the suite has changed. Start a new run.")
    for name, old in facts(earlier).items():
        if (new := facts(now).get(name, old)) != old:
            raise InputError(f"Cannot resume {path}: {name} was {old!r}, and is now {new!r}.")
    if now.repeats < earlier.repeats:
        raise InputError(f"Cannot resume {path} with fewer than its {earlier.repeats} --trials.")


def unbound_settings(contestants: list[Contestant], settings: Settings) -> Iterator[str]:
    """A warning for each of the user's settings that some contestant cannot follow."""
    defaults = Settings()
    for name, kinds in _NOT_FOR.items():
        names = [each.name for each in contestants if each.kind in kinds]
        if names and getattr(settings, name) != getattr(defaults, name):
            yield f"The setting {name} does not apply to {', '.join(names)}."
