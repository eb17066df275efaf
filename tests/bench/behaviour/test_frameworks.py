"""The real frameworks and backends, against the table that the manual shows."""

import re
import sys
from pathlib import Path

import pytest

from babi_bench.contestants.naming import stock_names
from babi_bench.report.analysis.behaviours import behaviours
from babi_bench.report.analysis.run import Run
from babi_bench.report.render import render_report
from babi_common.backends import BUILT_IN
from tests.support.bench import run_bench
from tests.support.manual import matches

MANUAL = Path(__file__).parents[3] / "docs" / "backends.md"
STOCK = [f"{name}:stock" for name in BUILT_IN]
EXAMPLES = ("agentscope", "openai-agents")


def told(found):
    option = f"; {found.with_option.verdict} with {found.option}" if found.with_option else ""
    return found.verdict + option


async def test_the_manual_shows_what_a_run_finds(tmp_path):
    folder = await run_bench(tmp_path, suites=("behaviour",), backends=(*STOCK, *BUILT_IN))
    found = {
        probe.name: list(map(told, probe.results.values())) for probe in behaviours(Run(folder))
    }
    lines = re.sub("[`*]", "", MANUAL.read_text()).splitlines()
    rows = ([cell.strip() for cell in line.split("|")[2:-1]] for line in lines)
    shown = {row[0]: [*row[2:5], *row[5:] * 3] for row in rows if row and row[0] in found}
    assert all(verdict.endswith(" ms") for verdict in found["first-token"])
    shown["first-token"] = found["first-token"]
    if sys.version_info >= (3, 12):  # LangChain loses the cancellation in 3.11's `wait_for`.
        shown["cancel-reading"][1] = found["cancel-reading"][1]
    else:
        readme = (MANUAL.parents[1] / "README.md").read_text()
        assert matches(
            "...\n" + readme.split("```text\n")[1].split("```")[0], render_report(folder)
        )
    assert found == shown


@pytest.mark.skipif(not {*EXAMPLES} <= {*stock_names()}, reason="needs the example packages")
async def test_the_examples_pass_the_tasks_and_the_manual_shows_their_probes(tmp_path):
    names = [f"{name}:stock" for name in EXAMPLES]
    folder = await run_bench(tmp_path, suites=("coding", "behaviour"), backends=names)
    assert {trial.outcome for trial in folder.trials() if not trial.behaviour} == {"passed"}
    found = {p.name: list(map(told, p.results.values())) for p in behaviours(Run(folder))}
    del found["first-token"]
    lines = re.sub("[`*]", "", MANUAL.read_text()).splitlines()
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    shown = {name: row[1:] for row in rows if row for name in row[0].split(", ") if name in found}
    assert found == {name: shown.get(name, ["right", "right"]) for name in found}
