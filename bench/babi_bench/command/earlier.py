"""What a run may take from the run that it resumes or replays, and what must not have changed.

A run folder may be a stranger's. So it cannot choose what is imported, installed, run or allowed.
"""

import hashlib
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from babi_bench.contestants.kinds import abilities
from babi_bench.contestants.naming import stock_names
from babi_bench.runs.records import Contestant, Manifest
from babi_bench.runs.redaction import as_stored
from babi_common.backends import backend_names
from babi_common.errors import InputError
from babi_common.redaction import MARK
from babi_common.settings import AgentSpec, Keys, Role, marked


def stored_contestants(folder: Path, manifest: Manifest, defaults: AgentSpec) -> list[Contestant]:
    """Each one's installed backend and model, with the user's own settings."""
    contestants = []
    for each in manifest.contestants:
        agent = each.agent
        installed = stock_names() if each.kind == "stock" else backend_names()
        is_installed = abilities(each).has_babi_tools and agent.backend in installed
        is_plain = agent == replace(agent.without_extensions(), role=Role())
        if not (is_installed and is_plain) or each.requirements or each.skills:
            raise InputError(
                f"The contestant {each.name} of {folder} is not an installed backend, and a run "
                "folder cannot choose what is run. Name each one with --backend, --agent or "
                "--command, or repeat --contestants."
            )
        own = replace(defaults, backend=agent.backend, model=agent.model)
        contestants.append(Contestant(name=each.name, kind=each.kind, agent=own))
    return contestants


def with_stored_settings(
    contestant: Contestant, manifest: Manifest, given: Collection[str]
) -> AgentSpec:
    """Its agent, with the safe settings of the earlier run where the user has set none."""
    namesakes = (each for each in manifest.contestants if each.name == contestant.name)
    agent, stored, unset = contestant.agent, next(namesakes, manifest.contestants[0]), AgentSpec()
    values = {
        name: getattr(stored.agent, name)
        for name in marked("safe")
        if name not in given and getattr(agent, name) == getattr(unset, name)
    }
    # A value whose secret was blanked is not the one that was used.
    return replace(agent, **{name: v for name, v in values.items() if MARK not in str(v)})


def refuse_changes(path: Path, earlier: Manifest, now: Manifest, keys: Keys) -> None:
    """For a resume, whose trials must be comparable with those that the folder has."""
    if now.suite_digest != earlier.suite_digest:
        raise InputError(f"Cannot resume {path}: the suite has changed. Start a new run.")
    new_facts = _facts(as_stored(now, keys))
    for name, old in _facts(as_stored(earlier, keys)).items():
        if (new := new_facts.get(name, old)) != old:
            raise InputError(f"Cannot resume {path}: {name} was {old!r}, and is now {new!r}.")
    if now.repeats < earlier.repeats:
        raise InputError(f"Cannot resume {path} with fewer than its {earlier.repeats} --trials.")


def _facts(manifest: Manifest) -> dict[str, object]:
    facts: dict[str, object] = {
        "the kind of model": manifest.model_kind,
        "the list of contestants": [
            (c.name, c.kind, c.code, c.model, *c.requirements) for c in manifest.contestants
        ],
        "the recording": manifest.replay_of,
        "the seed": manifest.seed,
    }
    facts |= {f"the {role} model": each.model for role, each in manifest.graders.items()}
    if manifest.sandbox:
        facts["the setting sandbox"] = manifest.sandbox
    for each in manifest.contestants:
        facts[f"for {each.name}, the provider"] = each.provider
        facts |= {f"for {each.name}, {n}": getattr(each, n) for n in ("env", "skills")}
        facts |= {f"for {each.name}, the setting {name}": v for name, v in each.settings.items()}
    return facts


def allow_unconfined(manifest: Manifest, home: Path) -> None:
    """Note that the user chose to run this suite and recording without a sandbox."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    note = _note(manifest, home)
    note.parent.mkdir(exist_ok=True)
    note.touch()


def refuse_unconfined(folder: Path, manifest: Manifest, home: Path) -> None:
    if not _note(manifest, home).exists():
        replay = f" --replay {manifest.replay_of}" if manifest.replay_of else ""
        raise InputError(
            f"Only {folder} names what this run would execute without a sandbox. If you trust "
            f"it, add: {' '.join(manifest.suites)}{replay}"
        )


def _note(manifest: Manifest, home: Path) -> Path:
    chosen = repr((manifest.suites, manifest.suite_digest, manifest.replay_of))
    return home / "unconfined" / hashlib.sha256(chosen.encode()).hexdigest()
