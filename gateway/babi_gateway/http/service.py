"""What the routes share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from babi_common.backends import backend_names
from babi_common.errors import InputError, did_you_mean
from babi_common.runner import Runner
from babi_common.session.channel import Channel
from babi_common.settings import Settings
from babi_gateway.http.following import Changes
from babi_gateway.http.jobs import Jobs
from babi_gateway.http.remote import Remote


@dataclass(frozen=True, kw_only=True)
class Options:
    token: str = field(repr=False)
    host: str = "127.0.0.1"
    port: int = 0
    public_names: tuple[str, ...] = ()
    max_turns: int = 512
    workers: int = 1
    demo: bool = False
    suggestions: tuple[str, ...] = ()
    runs: Path | None = None
    """More run folders to list, beside those under BABI_HOME."""


class Service:
    def __init__(
        self, runner: Runner, options: Options, metrics: Callable[[], tuple[bytes, str]]
    ) -> None:
        self.runner = runner
        self.settings = runner.settings
        self.options = options
        self.metrics = metrics
        self.channel = Channel(runner.store)
        self.changes = Changes(runner.store)
        self.jobs = Jobs(runner, self.channel, options.max_turns, self.changes.tell)
        self.remote = Remote(runner.store, self.channel, self.jobs)
        self.backends = list(dict.fromkeys([*backend_names(), self.settings.backend]))
        """All that a client may name. Any other name could be a dotted path, which loads code."""

    async def close(self) -> None:
        """Stop this gateway's jobs, and end every stream with its last event."""
        await self.jobs.close()
        await self.remote.close()
        await self.changes.close()

    def settings_for(self, backend: str | None) -> Settings:
        """The job imports its backend, so that it can be stopped meanwhile."""
        name = backend or self.settings.backend
        if name not in self.backends:
            raise InputError(
                f"There is no backend {name[:100]!r}.{did_you_mean(name[:100], self.backends)} "
                f"The backends are {', '.join(self.backends)}.",
                code="unknown_backend",
            )
        return self.settings.replace(backend=name)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
