"""Notes how each test that pytest collects ends. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

from . import kit
from .comparisons import examined, note_replacements
from .pytest_config import restore

_FILTERS = ("keyword", "markexpr", "ignore", "ignore_glob", "deselect")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> None:
    # The workers of pytest-xdist have yet to read the configuration.
    if not getattr(early_config.known_args_namespace, "numprocesses", None):
        restore(but="conftest.py")


def pytest_sessionstart(session: Any) -> None:
    config = session.config
    if config.option.collectonly or hasattr(config, "workerinput"):  # A worker of pytest-xdist.
        return
    config.pluginmanager.register(_Outcomes(str(config.rootdir)))
    kit.note("begin")
    kit.note("run")
    is_filtered = any(config.getoption(name) for name in _FILTERS)
    if not is_filtered and "test_*.py" in config.getini("python_files"):
        for path in config.args:
            kit.note("searched", "pytest", kit.place(path))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call: Any) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if call.excinfo and not call.excinfo.errisinstance(Exception) and report.skipped:
        report.raised_in = _raised_in(call.excinfo.value)


def _raised_in(error: BaseException | None) -> str:
    """pytest turns unittest's SkipTest into its own exception, with the first as its context."""
    while error:
        if found := kit.agents_frame(error.__traceback__)[0]:
            return found
        error = error.__context__
    return ""


def pytest_runtest_setup(item: Any) -> None:
    if hasattr(getattr(item, "cls", None), "assertEqual"):
        from .unittests import examine_assertions

        examine_assertions(item.cls)


def pytest_assertion_pass() -> None:
    """With this hook, pytest shows the next one the comparisons that hold too."""


@pytest.hookimpl(tryfirst=True)
def pytest_assertrepr_compare(left: object, right: object) -> None:
    examined((left, right))


class _Outcomes:
    def __init__(self, root: str) -> None:
        self.root = root

    def note(self, test: str, outcome: str, report: Any = None) -> None:
        path, _, name = test.partition("::")
        reason = getattr(report, "wasxfail", "")
        if report and isinstance(report.longrepr, tuple):
            reason = report.longrepr[2]
        file, raised_in = kit.place(os.path.join(self.root, path)), getattr(report, "raised_in", "")
        kit.note("test", file, name.replace("::", ".")[:1000], outcome, raised_in, reason)

    def pytest_collection_finish(self, session: Any) -> None:
        for item in session.items:
            self.note(item.nodeid, "started")

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.note(report.nodeid, report.outcome, report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.note(report.nodeid, report.outcome, report)

    def pytest_sessionfinish(self) -> None:
        note_replacements()
        kit.note("end")
