"""An outside program as a contestant. It starts once for each turn."""

import asyncio
import os
import resource
import shlex
import tempfile
from dataclasses import dataclass, field
from typing import Self

from babi_bench.contestants.interface import HarnessError, Json, done, failed
from babi_bench.contestants.variables import sdk_variables
from babi_bench.contestants.worker import MAXRSS_BYTES
from babi_bench.scratch import tail
from babi_common.processes import kill_tree

MAX_ANSWER_BYTES = 2**20
MAX_COMPLAINT_BYTES = 8000


class Program:
    def __init__(self, setup: Json) -> None:
        self._command = setup["command"]

    async def __aenter__(self) -> Self:
        import psutil  # noqa: F401  Or `kill_tree` would import it in the first turn's time.

        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    def ready(self) -> Json:
        return {}

    async def open(self, trial: Json) -> "ProgramSession":
        settings = trial["settings"]
        return ProgramSession(
            self._command, settings["base_url"], settings["model"], settings["workspace"]
        )


def _children_usage() -> resource.struct_rusage:
    return resource.getrusage(resource.RUSAGE_CHILDREN)


@dataclass
class ProgramSession:
    command: str
    url: str
    model: str
    workspace: str
    _before: resource.struct_rusage = field(default_factory=_children_usage)

    async def ask(self, prompt: str) -> Json:
        self._before = _children_usage()
        try:
            return await self._run(prompt)
        except (OSError, ValueError) as error:
            raise HarnessError(f"Cannot run the command: {error}") from None

    def measured(self) -> Json:
        before, after = self._before, _children_usage()
        seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return {"cpu_ms": seconds * 1000, "peak_memory_mb": after.ru_maxrss * MAXRSS_BYTES / 2**20}

    async def _run(self, prompt: str) -> Json:
        # Split first and use no shell, so that a prompt stays one argument whatever it holds.
        words = [
            word.replace("{model}", self.model).replace("{prompt}", prompt)
            for word in shlex.split(self.command)
        ]
        variables = {
            **sdk_variables(self.url),
            **dict.fromkeys(["OPENAI_MODEL", "ANTHROPIC_MODEL"], self.model),
            "PWD": self.workspace,
        }
        # Files, not pipes, which a child that the program leaves running would hold open.
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            stdin.write(b"" if "{prompt}" in self.command else prompt.encode())
            stdin.seek(0)
            process = await asyncio.create_subprocess_exec(
                *words,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=self.workspace,
                env=os.environ | variables,
                start_new_session=True,
            )
            try:
                status = await process.wait()
            finally:
                kill_tree(process.pid)
            if status:
                said = tail(stderr, MAX_COMPLAINT_BYTES) or tail(stdout, MAX_COMPLAINT_BYTES)
                return failed("exit", f"The command exited with status {status}. {said}".strip())
            return done(tail(stdout, MAX_ANSWER_BYTES))
