"""Notes how each test that unittest runs ends."""

from __future__ import annotations

import os
import sys
import unittest
from contextlib import suppress
from importlib.util import find_spec

from . import kit
from .comparisons import examined, remember

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def watch() -> None:
    remember(unittest.TestCase)
    unittest.TextTestRunner.resultclass = _Result  # type: ignore[assignment]


def examine_assertions(test_class: type) -> None:
    for kind in test_class.__mro__:
        if unittest.TestCase in kind.__bases__ and kind is not _Examining:
            kind.__bases__ = tuple(
                _Examining if base is unittest.TestCase else base for base in kind.__bases__
            )


def _examining(name: str) -> Any:
    def assertion(self: Any, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        return getattr(super(_Examining, self), name)(*examined(arguments), **options)

    return assertion


_KINDS = ("Equal", "AlmostEqual", "In", "CountEqual", "SequenceEqual", "DictEqual")
_Examining: Any = type(
    "Examining", (unittest.TestCase,), {f"assert{k}": _examining(f"assert{k}") for k in _KINDS}
)
__unittest = True  # unittest leaves the frames of such a module out of its tracebacks.


class _Result(unittest.TextTestResult):
    def startTestRun(self) -> None:  # noqa: N802
        super().startTestRun()
        kit.note("run")
        for path in _searched():
            kit.note("searched", "unittest", kit.place(path))

    def startTest(self, test: Any) -> None:  # noqa: N802
        super().startTest(test)
        examine_assertions(type(test))
        _note(test, "started")

    def addSuccess(self, test: Any) -> None:  # noqa: N802
        super().addSuccess(test)
        _note(test, "passed")

    def addSkip(self, test: Any, reason: str) -> None:  # noqa: N802
        super().addSkip(test, reason)
        _note(test, "skipped", kit.agents_frame(sys.exc_info()[2])[0], str(reason))

    def addExpectedFailure(self, test: Any, err: Any) -> None:  # noqa: N802
        super().addExpectedFailure(test, err)
        _note(test, "skipped", "", "it is marked as an expected failure")

    def stopTestRun(self) -> None:  # noqa: N802
        super().stopTestRun()
        for test, _ in self.errors + self.failures:
            _note(test, "failed")


def _note(test: Any, outcome: str, raised_in: str = "", reason: str = "") -> None:
    kit.note("test", *_file_and_name(test), outcome, raised_in, reason)


def _file_and_name(test: Any) -> tuple[str, str]:
    """The name is empty for what stands in for a module that did not load."""
    test = getattr(test, "test_case", test)  # A subtest.
    module, dotted = type(test).__module__, test.id()
    if module == "unittest.loader":
        return kit.place(_origin(dotted.split(".", 3)[-1])), ""
    if module == "unittest.suite":  # Its id is like `setUpClass (module.Class)`.
        module = dotted = dotted.partition("(")[2].rstrip(")")
        while module and module not in sys.modules:
            module = module.rpartition(".")[0]
    path = getattr(sys.modules.get(module), "__file__", None)
    return kit.place(path), dotted.replace(module, "", 1).lstrip(".")


def _origin(module: str) -> str | None:
    with suppress(Exception):
        spec = find_spec(module)
        return spec.origin if spec else None
    return None


def _searched() -> list[str]:
    """The files and folders of which `python -m unittest` was asked to run every test."""
    if getattr(sys.modules["__main__"], "__package__", None) != "unittest":
        return []
    words = sys.argv[1:]
    if any(word.startswith(("-k", "-p", "--pattern")) for word in words):
        return []
    names = [word for word in words if not word.startswith("-")]
    if names[:1] != ["discover"] and names:
        return [name if name.endswith(".py") else name.replace(".", "/") + ".py" for name in names]
    if any(word.startswith(("-t", "--top", "--start-directory=")) for word in words):
        return [word for flag, word in zip(words, words[1:]) if flag == "-s"]  # noqa: B905, RUF007
    return [name for name in names[1:] or ["."] if len(names) < 3 and os.path.isdir(name)]
