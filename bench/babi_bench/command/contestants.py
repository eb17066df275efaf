"""Who takes part in a run, and what the user must be told about them before it starts."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from babi_bench.contestants import naming
from babi_bench.contestants.kinds import abilities
from babi_bench.execution.plan import endpoints
from babi_bench.runs.records import Contestant, Manifest
from babi_bench.runs.redaction import Secrets
from babi_common.errors import InputError
from babi_common.settings import Settings

EXTENSIONS = {"tools": "tools", "mcp_servers": "MCP servers", "hooks": "hooks"}


def own_contestants(
    agents: Sequence[str], file: Path | None, python: str | None, settings: Settings
) -> list[Contestant]:
    """Those of `--agent` and `--contestants`. One that names no model has None."""
    defaults, here = settings.agent.without_extensions(), Path.cwd()
    python = naming.find_python(python, here) if python else None
    found = [naming.parse_agent(text, defaults, here, python) for text in agents]
    if file:
        from babi_bench.contestants.file import read_contestants

        found += read_contestants(file, defaults, settings, python)
    if python and not any(abilities(each).is_users_code for each in found):
        raise InputError("--python is for your own agent. Name one with --agent.")
    return found


def take_stored_models(named: list[Contestant], stored: Manifest) -> tuple[str, ...]:
    """Gives each its namesake's model, and returns the models that are left for the others."""
    models = {each.name: each.model for each in stored.contestants}
    left = dict(models)
    for each in named:
        each.agent = replace(each.agent, model=each.agent.model or left.get(each.name))
        left.pop(each.name, None)
    return tuple(dict.fromkeys((left or models).values()))


def left_out(contestants: list[Contestant], settings: Settings) -> list[str]:
    """What the user has set up for Babi's agent, and no contestant with Babi's tools has."""
    if not (babis := [each for each in contestants if abilities(each).has_babi_tools]):
        return []
    found = [
        label
        for name, label in EXTENSIONS.items()
        if {*getattr(settings, name)}.difference(*(getattr(c.agent, name) for c in babis))
    ]
    places = (settings.home, Path.home() / ".agents", Path.home() / ".claude")
    has_skills = settings.user_skills and any(any(place.glob("skills/[!._]*")) for place in places)
    return found + (["skills"] if has_skills and not any(c.skills for c in babis) else [])


def disclosures(manifest: Manifest, settings: Settings, *, from_file: bool) -> Iterator[str]:
    """What each runs outside the sandbox, which variables it gets, and where its key goes."""
    redactor = Secrets(settings.keys, manifest.contestants).redactor()
    for each in manifest.contestants if from_file else filter(_is_own, manifest.contestants):
        agent, facts = each.agent, []
        code = [f"{each.target} with {each.python}"] if each.target else []
        code += [each.command, agent.backend if ":" in agent.backend else ""]
        code += [*agent.tools, *agent.hooks]
        code += [shlex.join([s.command, *s.args]) for s in agent.mcp_servers.values() if s.command]
        rules = [rule for rule in agent.permissions if rule not in settings.permissions]
        for verb, items in {
            "runs": code,
            "connects to": [server.url or "" for server in agent.mcp_servers.values()],
            "installs": [
                f"the releases of {r}" if r[0].isdigit() else r for r in each.requirements
            ],
            "gets": each.env,
            "may call": [f"{r.tool}:{r.pattern}" for r in rules if r.action == "allow"],
            "may reach": [h for h in agent.allowed_hosts if h not in settings.allowed_hosts],
        }.items():
            if any(items):
                facts.append(f"{verb} {', '.join(filter(None, items))}")
        for endpoint in endpoints(settings, each) if manifest.model_kind == "live" else ():
            key = endpoint.key_variable if endpoint.key else "no key"
            facts.append(f"asks {endpoint.model} at {endpoint.host}, with {key}")
        if facts:
            yield redactor.blank(f"{each.name} {'; '.join(facts)}.")


def _is_own(contestant: Contestant) -> bool:
    return abilities(contestant).is_users_code
