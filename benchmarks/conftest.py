"""Benchmarks see none of the user's settings, and their other figures print at the end."""

import compileall
import os
from pathlib import Path

import pytest

from tests.conftest import OUTSIDE_SETTINGS

NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
}

figures = {}


@pytest.fixture(autouse=True, scope="session")
def isolated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(OUTSIDE_SETTINGS):
                patch.delenv(name)
        # As an install does. Otherwise a command may compile its source at each start.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        for package in Path(__file__).parents[1].glob("*/babi_*"):
            compileall.compile_dir(package, quiet=1)
        user_home = tmp_path_factory.mktemp("user")
        home = {"HOME": str(user_home), "BABI_HOME": str(user_home / ".babi")}
        for name, value in (home | NO_TELEMETRY).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(autouse=True)
def keep_figures(request):
    benchmark = (
        request.getfixturevalue("benchmark") if "benchmark" in request.fixturenames else None
    )
    yield
    if benchmark and benchmark.extra_info:
        figures[request.node.nodeid] = benchmark.extra_info


def pytest_terminal_summary(terminalreporter):
    if figures:
        terminalreporter.section("figures")
    for name, values in figures.items():
        terminalreporter.line(name)
        for key, value in values.items():
            shown = f"{value:,.3f}" if isinstance(value, float) else value
            terminalreporter.line(f"    {key}: {shown}")
