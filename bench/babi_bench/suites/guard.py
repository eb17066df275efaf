"""Stands in for `python` in a check, so that code which exits 0 early does not pass.

It leaves a note in its own folder, and takes the note away only when the check has run to its
end. It runs as a copy, under the user's interpreter, and so imports nothing of Babi's.
"""

from __future__ import annotations

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
TEST_RUNNERS = ("unittest", "pytest", "doctest")
TEST_WORDS = ("check", "test", "verif")


def main(arguments: list[str]) -> None:
    flags, arguments = split_flags(arguments)
    mode, *rest = arguments or ["-"]
    with open(os.path.join(HERE, "check_files"), encoding="utf-8") as listing:
        trusted = set(listing.read().split("\0"))
    script = rest[0].replace(".", "/") + ".py" if mode == "-m" else mode
    if not is_check(script, trusted):
        # The program under test may end as it likes.
        os.execv(sys.executable, [sys.executable, *flags, *arguments])
    if flags:
        os.execv(sys.executable, [sys.executable, *flags, __file__, *arguments])
    trusted.add(os.path.realpath(script))
    note = os.path.join(HERE, f"unfinished-{os.getpid()}")
    os.close(os.open(note, os.O_CREAT))
    try:
        run(mode, rest)
    except SystemExit as ending:
        if ending.code or mode == "--function":
            raise
        if place := untrusted_place(ending, trusted):
            sys.exit(f"{place} exited before the check had finished")
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)
    if note.endswith(f"-{os.getpid()}"):  # A forked child must not speak for its parent.
        os.unlink(note)


def split_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The interpreter's own options, such as `-u` or `-W error`, and the rest."""
    flags: list[str] = []
    rest = arguments
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "-c", "-m", "--function"):
        flag, *rest = rest
        if flag[:2] in ("-c", "-m"):
            rest = [flag[:2], flag[2:], *rest]
        elif flag in ("-W", "-X"):
            flags += [flag, rest.pop(0)]
        elif flag[1] not in "WX-" and flag[-1] in "cm":
            flags, rest = [*flags, flag[:-1]], [f"-{flag[-1]}", *rest]
        else:
            flags.append(flag)
    return flags, rest


def is_check(name: str, trusted: set[str]) -> bool:
    if name in ("-", "-c", "--function"):
        return True
    named_as_one = any(word in os.path.relpath(name).lower() for word in TEST_WORDS)
    return name.endswith(".py") and (named_as_one or os.path.realpath(name) in trusted)


def run(mode: str, rest: list[str]) -> None:
    if mode == "-m":
        import runpy

        if rest[0] in TEST_RUNNERS:
            __import__(rest[0])  # Before a file of the same name in the workspace can be found.
        sys.argv, sys.path[0] = rest, os.getcwd()
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif mode == "--function":
        call_function(*rest)
    elif mode == "-c":
        sys.argv, sys.path[0] = [mode, *rest[1:]], ""
        execute(rest[0].encode(), "<string>", "__main__")
    elif mode == "-":
        sys.argv, sys.path[0] = [mode, *rest], ""
        execute(sys.stdin.buffer.read(), "<stdin>", "__main__")
    else:
        sys.argv = [mode, *rest]
        execute_file(mode, "__main__")


def execute_file(path: str, name: str) -> object:
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    with open(path, "rb") as file:
        source = file.read()
    return execute(source, os.path.abspath(path), name)


def execute(source: bytes, path: str, name: str) -> object:
    module = sys.modules[name] = type(sys)(name)
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def call_function(path: str, name: str) -> None:
    import json
    from pathlib import Path
    from types import SimpleNamespace

    trial = SimpleNamespace(**json.load(sys.stdin), workspace=Path.cwd())
    trial.tools = [SimpleNamespace(**tool) for tool in trial.tools]
    trial.usage = SimpleNamespace(**trial.usage)
    sys.path.insert(1, os.getcwd())
    verdict = getattr(execute_file(path, "babi_check"), name)(trial)
    if verdict is not True:
        sys.exit(verdict if verdict and isinstance(verdict, str) else f"it returned {verdict!r}")


def untrusted_place(ending: SystemExit, trusted: set[str]) -> str:
    """Where the agent's own code asked for the exit, if it did."""
    workspace, place = os.path.dirname(HERE), ""
    trace = ending.__traceback__
    while trace:
        name = trace.tb_frame.f_code.co_filename
        path = os.path.realpath(name)
        if (
            path.startswith(workspace + os.sep)
            and not (path in trusted or path.startswith(HERE) or name.startswith("<"))
            and "site-packages" not in path
        ):
            place = f"{os.path.relpath(path, workspace)}:{trace.tb_lineno}"
        trace = trace.tb_next
    return place


if __name__ == "__main__":
    main(sys.argv[1:])
