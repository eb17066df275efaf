import asyncio

import pytest
from click.testing import CliRunner

from babi_gateway.cli import main


@pytest.fixture
def configured(monkeypatch, provider, workspace):
    """The command finds the test's provider, and starts in its workspace."""
    monkeypatch.setenv("BABI_BASE_URL", provider.url)
    monkeypatch.setenv("BABI_MODEL", "test-model")
    monkeypatch.chdir(workspace)


@pytest.fixture
def command(configured):
    """Runs in this process, for commands that handle no signals."""

    def invoke(*arguments, **options):
        arguments = list(map(str, arguments))
        return CliRunner().invoke(main, arguments, catch_exceptions=False, **options)

    return lambda *arguments, **options: asyncio.to_thread(invoke, *arguments, **options)
