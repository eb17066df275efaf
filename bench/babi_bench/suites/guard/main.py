"""Stands in for `python` in a check, so that code which exits 0 early does not pass."""

from __future__ import annotations

import os
import sys

from . import imports, kit

START = os.path.join(kit.FOLDER, "start")
TEST_WORDS = ("check", "test", "verif")
NESTED = "BABI_GUARD_NESTED"
"""Set for what a check starts. The check itself judges whether that should have failed."""


def on_start_up() -> None:
    """Runs as `sitecustomize`, and so also in a Python that the check names by its path."""
    flags, arguments = split_flags(getattr(sys, "orig_argv", [])[1:])
    script = script_of(arguments or ["-"])
    if kit.place(script) in kit.SUITES_FILES or script in ("unittest.py", "pytest.py"):
        os.execv(sys.executable, [sys.executable, *flags, START, *arguments])
    imports.watch_runners()
    if (own := imports.find_library("sitecustomize")) and own.loader:  # The installation's.
        module = type(sys)(own.name)
        module.__file__ = own.origin
        own.loader.exec_module(module)


def main(arguments: list[str]) -> None:
    flags, arguments = split_flags(arguments)
    mode, *rest = arguments or ["-"]
    script = script_of([mode, *rest])
    is_library = mode == "-m" and imports.find_library("".join(rest[:1]).partition(".")[0])
    is_guarded = is_library or is_check(script)
    if flags and is_guarded:
        os.execv(sys.executable, [sys.executable, *flags, START, *arguments])
    # It was withheld, or the agent's modules could have run while Python was starting.
    folders = list(filter(None, os.environ.pop("BABI_GUARD_PATH", "").split(os.pathsep)))
    if folders:
        os.environ["PYTHONPATH"] = os.pathsep.join([kit.FOLDER, *folders])
    if not is_guarded:
        # The program under test may end as it likes.
        os.execv(sys.executable, [sys.executable, *flags, *arguments])
    imports.watch_runners()
    imports.protect_libraries()
    if not sys.flags.ignore_environment:
        sys.path[1:1] = map(os.path.abspath, folders)
    if not is_check(script):
        run(mode, rest)  # A tool such as mypy, whose exit status is its own verdict.
        return
    if not is_library:
        kit.SUITES_FILES.add(kit.place(script))
    run_to_end(mode, rest)


def run_to_end(mode: str, rest: list[str]) -> None:
    from .comparisons import note_replacements

    is_nested, os.environ[NESTED] = NESTED in os.environ, "1"
    kit.note("begin")
    status: object = 0
    try:
        run(mode, rest)
    except SystemExit as ending:
        status = ending.code
        file, line = kit.agents_frame(ending.__traceback__)
        if not status and (file or mode == "--function"):
            status = f"the check ended early, at {file}:{line}" if file else "it ended early"
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals.get("__package__") == __package__:
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        status = 1
    note_replacements()
    if is_nested or not status:
        kit.note("end")
    sys.exit(status)  # type: ignore[arg-type]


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


def script_of(arguments: list[str]) -> str:
    mode, *rest = arguments
    return "".join(rest[:1]).replace(".", "/") + ".py" if mode == "-m" else mode


def is_check(name: str) -> bool:
    if name in ("-", "-c", "--function"):
        return True
    named_as_one = any(word in os.path.relpath(name).lower() for word in TEST_WORDS)
    return kit.place(name) in kit.SUITES_FILES or (name.endswith(".py") and named_as_one)


def run(mode: str, rest: list[str]) -> None:
    if mode == "-m":
        import runpy

        sys.argv, sys.path[0] = rest, os.getcwd()
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif mode == "--function":
        from .functions import call_function

        sys.path.insert(1, os.getcwd())
        call_function(rest[0], rest[1], execute_file)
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
    from .comparisons import compile_check

    module = sys.modules[name] = type(sys)(name)
    module.__file__ = path
    kit.CALLS_PYTEST |= b"pytest.main" in source
    exec(compile_check(source, path, is_script=name == "__main__"), vars(module))
    return module
