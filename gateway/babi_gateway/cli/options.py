"""The options that commands share, and the settings that they give."""

import os
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from babi_common.errors import InputError
from babi_gateway.cli.store import complete_session

if TYPE_CHECKING:
    from babi_common.settings import Settings

Command = Callable[..., Any]
FILE = click.Path(dir_okay=False, path_type=Path)


def _complete_backend(
    _context: click.Context, _parameter: click.Parameter, start: str
) -> list[str]:
    from babi_common.backends import backend_names

    return [name for name in backend_names() if name.startswith(start)]


_OPTIONS: dict[str, dict[str, Any]] = {
    "backend": {
        "metavar": "NAME",
        "shell_complete": _complete_backend,
        "help": "native (default), langgraph, pydanticai or your own.",
    },
    "model": {"metavar": "NAME", "help": "The model, or NAME@PROVIDER."},
    "base_url": {"metavar": "URL", "help": "Any other provider. It often ends in /v1."},
    "protocol": {
        "type": click.Choice(["chat", "responses", "anthropic", "dashscope"]),
        "help": "What that provider speaks. Default: chat, or what the model needs.",
    },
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
workspace_option = click.option("--workspace", **_OPTIONS["workspace"])
prices_option = click.option("--prices", type=FILE, help="Your price table.")


_SESSION_OPTIONS = (
    click.option(
        "--session",
        "session_id",
        metavar="ID",
        shell_complete=complete_session,
        help="Continue this session, or start it.",
    ),
    click.option("-c", "--continue", "latest", is_flag=True, help="This workspace's last session."),
    click.option("--plan/--no-plan", default=None, help="Change nothing until a plan is approved."),
    click.option("-v", "--verbose", is_flag=True, help="Show reasoning and all tool output."),
    click.option(
        "--log-requests",
        type=FILE,
        help="Add each request that the model is sent to this file, as a line of JSON.",
    ),
)


def session_options(command: Command) -> Command:
    for option in reversed(_SESSION_OPTIONS):
        option(command)
    return command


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


def given_settings(*, without: Collection[str] = ()) -> set[str]:
    """The settings that a flag or a variable names, even if with their default values."""
    flags = click.get_current_context().params
    named = {name for name in _OPTIONS if name not in without and flags.get(name) is not None}
    variables = (
        name for name, text in os.environ.items() if name.startswith("BABI_") and text.strip()
    )
    return named | {name.removeprefix("BABI_").lower() for name in variables}


def refuse_repeats(command: click.Command | None, parent: click.Context, args: list[str]) -> None:
    """Click would silently take the last value of an option that is given twice."""
    seen: set[str | None] = set()
    while command:
        context = click.Context(command, parent, resilient_parsing=True)
        _, rest, order = command.make_parser(context).parse_args(list(args))
        for option in order:
            if isinstance(option, click.Option) and not (
                option.multiple or option.is_flag or option.count
            ):
                if option.name in seen:
                    name = max(option.opts, key=len)
                    raise InputError(f"{name} is given more than once, but takes one value.")
                seen.add(option.name)
        if not (rest and isinstance(command, click.Group)):
            return
        command, args = command.get_command(context, rest[0]), rest[1:]


def _settings(flags: dict[str, Any]) -> "Settings":
    from babi_common.settings import Rule, load_settings

    allowed = [text.partition(":") for text in flags.pop("allow", ())]
    settings = load_settings(**flags)
    rules = [Rule("allow", tool, pattern or "*") for tool, _, pattern in allowed]
    return settings.replace(permissions=(*settings.permissions, *rules))


def workspace_settings(workspace: str | None) -> "Settings":
    """For commands that run no agent. `--workspace` may come before or after the subcommand."""
    group = click.get_current_context().parent
    return _settings({"workspace": workspace or (group and group.params.get("workspace"))})
