"""`babi serve --demo`: the scripted model, in a workspace and a home that are temporary."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from babi_bench.model.scripted import scripted_model
from babi_bench.script import ScriptedReply
from babi_common.agent.context import Context
from babi_common.events import Notice
from babi_common.settings import Rule, Settings
from babi_common.yamlfiles import YamlFile

TOKEN_SECONDS = 0.012


class Demo(Struct, forbid_unknown_fields=True):
    files: dict[str, str]
    scenes: dict[str, list[ScriptedReply]]
    """The replies to each prompt that the page suggests."""
    uses_up: dict[str, str]
    """The file that a scene changes, and needs as it was."""
    steps: dict[str, list[ScriptedReply]]
    """The replies to the prompts that only its workflow has."""
    in_plan_mode: list[ScriptedReply]
    otherwise: ScriptedReply


DEMO = YamlFile(Path(__file__).with_name("demo.yaml")).convert(Demo)


def before_model(context: Context, _request: object) -> None:
    """A hook. Fixed replies are true only of the files that they were written for."""
    last = context.session.messages[-1]
    for prompt, name in DEMO.uses_up.items():
        if last.role == "user" and prompt in last.content and _write_file(context.workspace, name):
            context.emit(Notice(f"The demo put {name} back as it was, to play this again."))


def _write_file(workspace: Path, name: str) -> bool:
    """Whether the file had to be written."""
    path, data = workspace / name, DEMO.files[name].encode()
    if path.exists() and path.read_bytes() == data:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return True


@asynccontextmanager
async def demo_settings(users: Settings) -> AsyncIterator[Settings]:
    """None of the user's keys, tools, hooks or skills: only the backend and the sandbox."""
    lanes = {"# Plan mode": DEMO.in_plan_mode, **DEMO.steps, **DEMO.scenes}
    script = [replace(reply, when=when) for when, replies in lanes.items() for reply in replies]
    # Twice, since an approved plan takes the place of a lane's first reply.
    script += [DEMO.otherwise] * 2
    with tempfile.TemporaryDirectory(prefix="babi-demo-") as folder:
        scratch = Path(folder).resolve()
        for name in DEMO.files:
            _write_file(scratch / "tea-shop", name)
        async with scripted_model(script, token_seconds=TOKEN_SECONDS, loop=True) as base_url:
            yield Settings(
                home=scratch / "home",
                workspace=scratch / "tea-shop",
                base_url=base_url,
                model="scripted",
                backend=users.backend,
                sandbox=users.sandbox,
                user_skills=False,
                hermetic=True,
                hooks=(__name__,),
                permissions=(Rule("ask", "shell_command", "rm *"),),
            )
