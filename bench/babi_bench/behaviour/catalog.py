"""Every probe, in the order of the ten layers."""

from typing import get_args

from babi_bench.behaviour.probe import Probe
from babi_bench.behaviour.probes import agent, approval, calls, memory, wire, workflows
from babi_bench.runs.records import Layer
from babi_bench.suites.task import Task

MODULES = (wire, agent, calls, approval, memory, workflows)

_found = [each for module in MODULES for each in vars(module).values() if isinstance(each, Probe)]
_found.sort(key=lambda each: get_args(Layer).index(each.info.layer))
PROBES = {each.info.name: each for each in _found}


def probe_tasks() -> list[Task]:
    return [
        Task(name=name, prompts=(), tags=(each.info.layer,), probe=name)
        for name, each in PROBES.items()
    ]
