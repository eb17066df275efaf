"""Prompts and conditions: sandboxed Jinja, into which inputs and outputs go only as values.

A template that only reads, compares and prints values is rendered in place. Any other could take
any time and memory, so a process with limits on both compiles and renders it.
"""

import asyncio
import atexit
import contextlib
import json
import pickle
import signal
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2
import markupsafe
from jinja2 import nodes

from babi_common.errors import BabiError, InputError
from babi_common.flows import rendering
from babi_common.sandbox.process import PYTHON

MAX_SECONDS = 2.0

SKIPPED = jinja2.ChainableUndefined(name="a skipped step")
"""A skipped step's output: empty in a prompt, false in a condition, and so are its fields."""

# Each of these runs at most once, and takes at most one pass over a value.
_PLAIN_NODES = (
    *(nodes.Output, nodes.TemplateData, nodes.Const, nodes.Name, nodes.Getattr, nodes.Getitem),
    *(nodes.If, nodes.CondExpr, nodes.Compare, nodes.Operand, nodes.And, nodes.Or, nodes.Not),
)
_MAX_PLAIN_NODES = 200
_MAX_PLAIN_SOURCE = 20_000

_START = "import runpy, sys; sys.path += sys.argv[2:]; runpy.run_path(sys.argv[1], {}, '__main__')"
_idle: list[subprocess.Popen[bytes]] = []
# Its own threads, so that slow templates cannot block other work that needs one.
_threads = ThreadPoolExecutor(4, thread_name_prefix="template")


@dataclass(frozen=True)
class Template:
    source: str
    variables: frozenset[str]
    fields: frozenset[tuple[str, ...]]
    """Each `variable.field.field` that it reads."""
    plain: jinja2.Template | None
    """Set if it can be rendered in place."""

    def render(self, values: Mapping[str, Any], timeout: float | None = None) -> str:
        try:
            if self.plain:
                return rendering.render(self.plain, values)
            used = {name: values[name] for name in self.variables if name in values}
            return str(_in_process(self.source, used, min(timeout or MAX_SECONDS, MAX_SECONDS)))
        except Exception as error:
            cause = rendering.explain(error)
            raise BabiError(f"The template failed: {cause}", code="template") from None

    async def render_async(self, values: Mapping[str, Any], timeout: float | None = None) -> str:
        if self.plain:
            return self.render(values)
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(_threads, self.render, values, timeout)


@lru_cache(maxsize=256)
def prompt_template(source: str) -> Template:
    try:
        is_plain = _is_plain(source)
        variables, fields = (
            rendering.reads(source) if is_plain else _in_process(source, None, MAX_SECONDS)
        )
    except Exception as error:
        raise InputError(f"bad template: {rendering.explain(error)}") from None
    plain = rendering.compiled(source) if is_plain else None
    return Template(source, frozenset(variables), frozenset(map(tuple, fields)), plain)


def condition_template(expression: str | bool) -> Template:
    """Renders to nothing when the expression is false. It may be written in `{{ }}` or bare."""
    bare = str(expression).strip()
    if bare.startswith("{{") and bare.endswith("}}"):
        bare = bare[2:-2]
    return prompt_template(f"{{% if {bare} %}}true{{% endif %}}")


def _is_plain(source: str) -> bool:
    if len(source) > _MAX_PLAIN_SOURCE:
        return False
    parts = list(rendering.sandbox.parse(source).find_all(nodes.Node))
    return len(parts) <= _MAX_PLAIN_NODES and all(type(part) in _PLAIN_NODES for part in parts)


def _in_process(source: str, values: dict[str, Any] | None, seconds: float) -> Any:
    """What `rendering` makes of a template, in a process that is kept for the next one."""
    request = pickle.dumps((source, values, seconds))
    process = _take_process()
    assert process.stdin
    assert process.stdout
    answer: dict[str, Any] = {}
    try:
        with contextlib.suppress(BrokenPipeError):  # It has ended, and may have said why.
            process.stdin.write(request)
            process.stdin.flush()
        answer = json.loads(process.stdout.readline() or "{}")
    finally:
        if "result" not in answer:
            _end(process)
    if "result" in answer:
        _idle.append(process)
        return answer["result"]
    if process.returncode == -signal.SIGPROF:
        raise TimeoutError(f"it took over {seconds:g} s")
    raise ValueError(answer.get("error") or f"its process ended with status {process.returncode}")


def _take_process() -> subprocess.Popen[bytes]:
    with contextlib.suppress(IndexError):
        while (process := _idle.pop()).poll() is not None:
            _end(process)
        return process
    libraries = [str(Path(module.__path__[0]).parent) for module in (jinja2, markupsafe)]
    return subprocess.Popen(
        [*PYTHON, "-c", _START, rendering.__file__, *libraries],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with contextlib.suppress(BrokenPipeError), process:
        pass


@atexit.register
def _end_idle() -> None:
    while _idle:
        _end(_idle.pop())
