from itertools import count

import pytest
from click.testing import CliRunner

from babi_gateway.cli import main
from tests.support.runs import write_run


@pytest.fixture
def run(tmp_path):
    numbers = count(1)
    return lambda *given, **fields: write_run(tmp_path / f"run{next(numbers)}", *given, **fields)


@pytest.fixture
def report(monkeypatch):
    """`babi report`, in an 80-column terminal."""
    monkeypatch.setenv("COLUMNS", "80")

    def invoke(*arguments):
        words = [str(getattr(argument, "path", argument)) for argument in arguments]
        return CliRunner().invoke(main, ["report", *words], catch_exceptions=False)

    return invoke
