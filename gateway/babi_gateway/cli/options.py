"""The options of every command that runs an agent."""

from collections.abc import Callable, Collection
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from babi_common.settings import Settings

Command = Callable[..., Any]

_OPTIONS: dict[str, dict[str, Any]] = {
    "backend": {"metavar": "NAME", "help": "native (default), langgraph, pydanticai or your own."},
    "model": {"metavar": "NAME", "help": "The model."},
    "base_url": {"metavar": "URL", "help": "Any OpenAI-compatible provider."},
    "fallback_model": {"metavar": "NAME", "help": "The model to use when retries run out."},
    "workspace": {"type": click.Path(file_okay=False), "help": "Default: the current folder."},
    "max_steps": {"type": int, "metavar": "N", "help": "Model calls in a turn. Default: 50."},
    "idle_timeout": {"type": float, "metavar": "SECONDS", "help": "Retry a silent stream after."},
    "sandbox": {"type": click.Choice(["auto", "off"]), "help": "off runs commands unconfined."},
    "history": {"type": click.Choice(["summary", "window", "full"]), "help": "For long sessions."},
    "temperature": {"type": float, "help": "Passed to the model."},
    "max_tokens": {"type": int, "metavar": "N", "help": "The most tokens in one reply."},
    "allow": {
        "multiple": True,
        "metavar": "TOOL[:PATTERN]",
        "help": "Run these calls without asking. Repeat for more.",
    },
}


def agent_options(*, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add the options, and pass the command one `settings` argument in their place."""
    names = [name for name in _OPTIONS if name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_settings(**given: Any) -> Any:
            flags = {name: given.pop(name) for name in names}
            return command(settings=_settings(flags), **given)

        for name in reversed(names):
            click.option(f"--{name.replace('_', '-')}", name, **_OPTIONS[name])(with_settings)
        return with_settings

    return decorate


def _settings(flags: dict[str, Any]) -> "Settings":
    from babi_common.settings import Rule, load_settings

    allowed = [text.partition(":") for text in flags.pop("allow", ())]
    settings = load_settings(**flags)
    rules = [Rule("allow", tool, pattern or "*") for tool, _, pattern in allowed]
    return settings.replace(permissions=(*settings.permissions, *rules))
