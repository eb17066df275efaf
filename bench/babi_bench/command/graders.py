"""Which models judge a run and play its users, and what to say about that beforehand."""

from collections.abc import Iterator

from babi_bench.execution.graders import grader_settings
from babi_bench.execution.plan import endpoints
from babi_bench.runs.records import Contestant, Grader, GraderModel, Manifest
from babi_bench.suites.task import Task
from babi_common.errors import InputError
from babi_common.provider.endpoint import Endpoint, resolve_endpoint
from babi_common.settings import Settings
from babi_common.text import count

Named = dict[Grader, str | None]


def choose_graders(
    tasks: list[Task],
    named: Named,
    settings: Settings,
    *,
    live: list[Contestant],
    earlier: Manifest | None,
    recorded: Manifest | None,
) -> dict[Grader, GraderModel]:
    """The model that was named, or the one to resume with, or a recording, or the `live` ones'."""

    def endpoint(role: Grader, model: str) -> Endpoint:
        return resolve_endpoint(grader_settings(settings, role, model))

    chosen = {}
    for role, model in named.items():
        if not any(_needs(task, role) for task in tasks):
            continue
        if not model and earlier and (was := earlier.graders.get(role)) and was.is_live:
            model = was.model
        if not model and live:
            model = live[0].model
            own = {endpoints(settings, each)[0] for each in live}
            if len(own) > 1 or (settings.base_url != live[0].agent.base_url):
                raise InputError(
                    f"The suite has a `{role}`, which must be the same model for every "
                    f"contestant. Name it with --{role}-model."
                )
        if model:
            chosen[role] = GraderModel(model, endpoint(role, model).host, is_live=True)
        elif recorded and (was := recorded.graders.get(role)):
            chosen[role] = GraderModel(was.model, was.provider, is_live=False)
    return chosen


def _needs(task: Task, role: Grader) -> bool:
    return bool(task.user) if role == "user" else any("judge" in check for check in task.checks)


def grading_notices(tasks: list[Task], manifest: Manifest, named: Named) -> Iterator[str]:
    for role, model in named.items():
        needing = [task for task in tasks if _needs(task, role)]
        if model and not needing:
            yield f"No task has a `{role}`, so --{role}-model is not used."
        lacking = sum(role == "judge" or not (t.user and t.user.script) for t in needing)
        if lacking and role not in manifest.graders:
            yield f"Without --{role}-model, {count(lacking, 'task')} with a `{role}` cannot pass."
    if names := manifest.judged_by_themselves:
        yield f"The judge is the model under test, for {', '.join(names)}. See --judge-model."
