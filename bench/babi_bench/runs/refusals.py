"""Runs that must not start, because they could not work, be trusted, or be safe."""

from pathlib import Path

from babi_bench.runs.records import Contestant, Manifest, ModelKind
from babi_bench.suites.task import Task
from babi_common import sandbox
from babi_common.agent.backend import backend_names
from babi_common.errors import InputError
from babi_common.settings import Settings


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
    if commands and settings.sandbox != "off":
        raise InputError(
            f"{commands[0]} would run a model's code outside the sandbox, since it needs the "
            "network to reach the model. Use a container or a spare machine, with --sandbox off."
        )
    require_sandbox(settings)


def require_sandbox(settings: Settings) -> None:
    if settings.sandbox != "off" and (problem := sandbox.sandbox_problem()):
        raise InputError(f"This run would execute a model's code, so it needs a sandbox. {problem}")


def refuse_changes(path: Path, earlier: Manifest, now: Manifest) -> None:
    def facts(manifest: Manifest) -> dict[str, object]:
        return {
            "the kind of model": manifest.model_kind,
            "the provider": manifest.provider,
            "the list of contestants": [(c.name, c.backend, c.model) for c in manifest.contestants],
            "the seed": manifest.seed,
        } | {f"the setting {name}": value for name, value in manifest.settings.items()}

    if now.suite_digest != earlier.suite_digest:
        raise InputError(f"Cannot resume {path}: the suite has changed. Start a new run.")
    for name, old in facts(earlier).items():
        if (new := facts(now).get(name, old)) != old:
            raise InputError(f"Cannot resume {path}: {name} was {old!r}, and is now {new!r}.")
    if now.repeats < earlier.repeats:
        raise InputError(f"Cannot resume {path} with fewer than its {earlier.repeats} --trials.")


def refuse_foreign_code(contestants: list[Contestant]) -> None:
    """A recording may be a stranger's, so it cannot choose what is imported, installed or run."""
    for each in contestants:
        if each.kind == "command" or each.requirements or each.backend not in backend_names():
            raise InputError(
                f"The recording's contestant {each.name} is not an installed backend. Name the "
                "contestants to replay with --backend or --command."
            )
