"""Runs that must not start, because they could not work, be trusted, or be safe."""

from collections.abc import Iterator

from babi_bench.contestants.kinds import abilities
from babi_bench.execution.plan import require_sandbox
from babi_bench.runs.records import Contestant, ModelKind
from babi_bench.suites.task import Task
from babi_bench.suites.tools import refuse_unknown_tools
from babi_common.errors import InputError
from babi_common.settings import AgentSpec, Settings, marked


def refuse_unfit(
    tasks: list[Task], contestants: list[Contestant], kind: ModelKind, settings: Settings
) -> None:
    unscripted = [task.name for task in tasks if not (task.script or task.quirk or task.probe)]
    if kind == "scripted" and unscripted:
        more = f" and {len(unscripted) - 1} more" if unscripted[1:] else ""
        raise InputError(
            f"The scripted model has no script for the task `{unscripted[0]}`{more}. Add a "
            "`script`, or name a real model with --model."
        )
    if kind == "live" and any(task.quirk for task in tasks):
        raise InputError("The fault suite plays its own provider. Run it without --model.")
    if any(task.probe for task in tasks):
        if kind == "live":
            raise InputError("The behaviour suite plays its own model. Run it without --model.")
        if unfit := [c.name for c in contestants if not abilities(c).takes_probes]:
            raise InputError(
                f"The behaviour suite builds each agent with tools of its own, which {unfit[0]} "
                "cannot take. It is for backends and stock agents. Name another suite."
            )
    flow = next((task.name for task in tasks if task.flow), None)
    if flow and (unfit := [c.name for c in contestants if not abilities(c).runs_workflows]):
        raise InputError(f"The task `{flow}` is a workflow, which {unfit[0]} cannot run.")
    unconfined = [c.name for c in contestants if not abilities(c).has_babi_tools]
    if not unconfined and all(
        c.agent == c.agent.without_extensions() and not c.skills for c in contestants
    ):
        refuse_unknown_tools(tasks)
    programs = [
        c.name for c in contestants if c.name in unconfined and not abilities(c).is_users_code
    ]
    if programs and settings.sandbox != "off":
        raise InputError(
            f"{programs[0]} would run a model's or a suite's code outside the sandbox, since it "
            "needs the network to reach the model. Use a container or a spare machine, with "
            "--sandbox off."
        )
    if len(unconfined) == len(contestants):
        if any("command" in check or "function" in check for t in tasks for check in t.checks):
            require_sandbox(settings)
    elif kind != "scripted" or any(map(_runs_something, tasks)):
        require_sandbox(settings)


def _runs_something(task: Task) -> bool:
    """A file of prompts does not, on the scripted model."""
    return bool(task.quirk or task.checks or any(reply.tool_calls for reply in task.script))


def unbound_settings(contestants: list[Contestant]) -> Iterator[str]:
    """A warning for each of the user's settings that some contestant cannot follow."""
    unset = AgentSpec().without_extensions()
    no_recovery = [each for each in contestants if not abilities(each).has_babi_recovery]
    no_tools = [each for each in contestants if not abilities(each).has_babi_tools]
    for settings, unable in ((marked("recovery"), no_recovery), (marked("tools"), no_tools)):
        for name in (name for name in settings if name != "role"):
            if names := [c.name for c in unable if getattr(c.agent, name) != getattr(unset, name)]:
                yield f"The setting {name} does not apply to {', '.join(names)}."
