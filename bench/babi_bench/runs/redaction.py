"""Keeps secrets out of requests and run folders. Workers hold no keys, so the harness does it."""

import base64
import os
import re
import shlex
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote

import msgspec

from babi_bench.runs.records import Contestant, Manifest, Trial
from babi_common.envfiles import ENV_FILE, secrets_in, secrets_in_file
from babi_common.errors import InputError
from babi_common.redaction import MARK, Redactor
from babi_common.settings import AgentSpec, Keys
from babi_common.text import without_passwords
from babi_common.userfiles import read_text

T = TypeVar("T", bound=msgspec.Struct | dict[str, Any])

_LOGIN = re.compile(r"([^\s/:@='\"]*:[^\s/]+)@")
_AFTER_HOST = re.compile(r"(\w+://)(?:[^/]*@)?([^/?#]*)[/?#].+", re.DOTALL)


class Secrets:
    """Babi's keys, the passwords of proxies, and what is secret in the contestants' settings."""

    def __init__(self, keys: Keys, contestants: Iterable[Contestant]) -> None:
        self._keys = keys
        texts = [("", url) for url in urllib.request.getproxies().values()]
        for contestant in contestants:
            texts += _named_texts([_words(contestant.command), _tables(contestant.agent)])
            texts.append(("", contestant.agent.base_url or ""))
            texts += [*contestant.variables().items(), *_in_env_files(contestant)]
        texts += [login for _, text in texts for login in _logins(text)]
        self._texts = {pair for pair in texts if any(secrets_in(*pair))}

    def redactor(self, workspace: Path | None = None) -> Redactor:
        redactor = Redactor(workspace, self._keys)
        for name, text in self._texts:
            redactor.add(name, text)
        return redactor


def _in_env_files(contestant: Contestant) -> Iterator[tuple[str, str]]:
    """The user's agent may load a `.env` or the like, and then show what is in it.

    Loaders look from the agent's file, or from the current folder, up to the root.
    """
    if not contestant.project:
        return
    project, source = Path(contestant.project), contestant.target.rpartition(":")[0]
    file = source if source.endswith(".py") else f"{source.replace('.', '/')}/__init__.py"
    starts = [project / ".env", project / file, project / "src" / file]
    for folder in {folder for start in starts for folder in start.parents}:
        with suppress(OSError):
            for path in folder.iterdir():
                if ENV_FILE.fullmatch(path.name) and os.path.isfile(path):
                    with suppress(InputError):
                        yield from map(_named, secrets_in_file(str(path), read_text(path)))


def _named(secret: tuple[str, str]) -> tuple[str, str]:
    """Apart from its URL, a password would not look secret."""
    name, value = secret
    return secret if name else ("URL", f"http://user:{quote(value, safe='')}@host")


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # A stored command may have lost a quote with a secret.
        return command.split()


def _tables(agent: AgentSpec) -> dict[str, Any]:
    """The settings in which the user chooses the keys, such as `extra_body` and `mcp_servers`."""
    settings = msgspec.structs.asdict(agent).items()
    return {name: msgspec.to_builtins(value) for name, value in settings if isinstance(value, dict)}


def _named_texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text in JSON-like data, with the key or the command-line option that names it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _named_texts(item, key)
    elif isinstance(value, list | tuple):
        for before, item in pairwise(["", *value]):
            is_option = isinstance(before, str) and before.startswith("-")
            yield from _named_texts(item, before if is_option else "")
    elif isinstance(value, str) and not value.startswith("/"):  # A path can look like a key.
        yield name, value


def _logins(text: str) -> Iterator[tuple[str, str]]:
    for login in _LOGIN.findall(text):
        yield "URL", f"http://{login}@host"
        yield "PASSWORD", base64.b64encode(unquote(login).encode()).decode()  # As a header has it.


def blanked(redactor: Redactor, value: T) -> T:
    """A request or a record without secrets. Few hold any, so it is first searched as one text."""
    if not redactor.has_secrets:
        return value
    texts = [msgspec.json.encode(value).decode()]
    if "\\\\" in texts[0]:  # JSON inside a string escapes a secret twice.
        texts.append(texts[0].replace("\\\\", "\\").replace('\\"', '"'))
    if redactor.blank(texts) == texts:
        return value
    return cast(T, msgspec.convert(redactor.blank(msgspec.to_builtins(value)), type(value)))


def blank_trial(redactor: Redactor, trial: Trial) -> None:
    """These quote checks, and a check such as `answer_lacks` may name a secret."""
    trial.reason = without_passwords(redactor.blank(trial.reason))
    trial.unmeasured = redactor.blank(trial.unmeasured)


def as_stored(manifest: Manifest, keys: Keys) -> Manifest:
    """Without the secrets that a command line or a setting may hold."""
    stored = msgspec.to_builtins(manifest)
    redactor = Secrets(keys, manifest.contestants).redactor()
    for contestant, written in zip(manifest.contestants, stored["contestants"], strict=True):
        written["command"] = redactor.blank(contestant.command)
        written["env"] = redactor.blank(contestant.env)
        written["agent"]["base_url"] = None  # `provider` has its host. The rest can hold a key.
        written["agent"] |= redactor.blank(_without_credentials(_tables(contestant.agent)))
    text = without_passwords(keys.redact(msgspec.json.encode(stored).decode()))
    return msgspec.json.decode(text, type=Manifest)


def _without_credentials(value: Any, name: str = "") -> Any:
    """Blanks by place what may not look like a secret: variables, headers and a URL's path."""
    if isinstance(value, dict):
        if name == "env" or name.endswith("headers"):
            return dict.fromkeys(value, MARK)
        return {key: _without_credentials(item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_credentials(item) for item in value]
    if isinstance(value, str) and (url := _AFTER_HOST.fullmatch(value)):
        return f"{url[1]}{url[2]}/{MARK}"
    return value
