"""What a session holds as current. The model is told it again when older messages are left out.

Plan mode, memory and the outer instruction files are in the system prompt, which always stays.
"""

from collections.abc import Iterable

from babi_common.agent.context import Context
from babi_common.attachments import attachment_names
from babi_common.features.files.versions import ABSENT
from babi_common.features.instructions import loaded_instructions
from babi_common.features.shell import running_jobs
from babi_common.features.skills.tools import skills_in_use
from babi_common.session.history import Reminder
from babi_common.text import shortened

MAX_NAMES = 50


async def setup(context: Context) -> str:
    context.reminders = _reminders
    return ""


async def _reminders(context: Context) -> list[Reminder]:
    state, jobs = context.session.state, (await running_jobs(context)).values()
    attached = [name for message in context.session.messages for name in attachment_names(message)]
    files = [name for name, seen in state.files.items() if seen.version != ABSENT]
    found = [
        *(
            (f"The skill {name}, which you are using (use_skill gives it again)", text)
            for name, text in skills_in_use(context).items()
        ),
        *(("A folder's instructions", text) for text in loaded_instructions(context)),
        ("The last plan that the user approved", state.plan),
        ("Your todo list", _listed(f"[{todo.status}] {todo.content}" for todo in state.todos)),
        (
            "Background jobs that are running (`job log N`, `job stop N`)",
            _listed(f"Job {job.number}: {shortened(job.command, 200)}" for job in jobs),
        ),
        ("What the user has attached", _latest(attached)),
        ("Files that you have read or written (read one again to change it)", _latest(files)),
        ("The date", state.latest_date),
    ]
    blank = context.settings.redactor.blank
    return [Reminder(title, blank(text)) for title, text in found if text]


def _listed(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _latest(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    earlier = [f"({len(names) - MAX_NAMES} earlier ones)"] if len(names) > MAX_NAMES else []
    return _listed([*earlier, *names[-MAX_NAMES:]])
