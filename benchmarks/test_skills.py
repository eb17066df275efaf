"""Loading skills, what they add to a turn, and the prompt tokens saved against inlining them."""

import asyncio
import random

import pytest

from babi_common.features import delegation, memory, plans, skills
from babi_common.features.skills import folders
from babi_common.runner import Runner
from babi_common.session.history import estimate_tokens
from babi_common.session.store import Session
from babi_common.settings import Settings
from tests.support.definitions import define

DESCRIPTION_LENGTH = 350
BODY_LENGTH = 8_000
WORDS = ["read", "the", "file", "when", "tests", "fail", "and", "report", "each", "table", "form"]


def prose(chance, length):
    return " ".join(chance.choices(WORDS, k=length))[: chance.randint(length // 2, length * 3 // 2)]


@pytest.fixture
def with_skills(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(folders, "SETTLING_SECONDS", -60)  # As if written a while ago.
    (workspace := tmp_path / "workspace").mkdir()

    def make(count):
        chance = random.Random(count)
        for number in range(count):
            description = prose(chance, DESCRIPTION_LENGTH)
            define(
                workspace / f".agents/skills/skill-{number}/SKILL.md",
                prose(chance, BODY_LENGTH),
                f">-\n  {description}" if number % 2 else description,
                name=f"skill-{number}",
            )
        return Settings(home=tmp_path / "home", workspace=workspace)

    return make


@pytest.mark.parametrize("count", [20, 500])
def test_first_load(benchmark, with_skills, count):
    settings = with_skills(count)
    catalog = benchmark.pedantic(
        skills.load_skills, (settings,), setup=folders._read.cache_clear, rounds=10
    )
    assert len(catalog.items) == count


@pytest.mark.parametrize("count", [0, 20, 500])
def test_setup_for_a_turn(benchmark, with_skills, count):
    settings = with_skills(count)

    async def setup():
        context = runner.context(settings, Session("s", settings.workspace))
        return [await part.setup(context) for part in (skills, memory, plans, delegation)]

    with asyncio.Runner() as loop:
        runner = loop.run(Runner(settings).__aenter__())
        listing = benchmark(lambda: loop.run(setup()))[0]
        loop.run(runner.__aexit__())

    found = skills.load_skills(settings).items
    assert all(skill.name in listing for skill in found)
    if found:
        inlined = "\n\n".join(f"# {s.name}\n{s.description}\n{s.body}" for s in found)
        listed_tokens, inlined_tokens = estimate_tokens(listing), estimate_tokens(inlined)
        benchmark.extra_info.update(
            estimated_prompt_tokens=listed_tokens,
            estimated_inlined_tokens=inlined_tokens,
            saved_percent=round(100 * (1 - listed_tokens / inlined_tokens), 1),
        )
