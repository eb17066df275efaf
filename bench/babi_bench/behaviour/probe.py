"""What a probe is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from babi_bench.behaviour.lab import Lab
from babi_bench.runs.records import Behaviour, Layer, ProbeInfo
from babi_common.stock import Feature, Option

Judge = Callable[[Lab], Awaitable[Behaviour]]


@dataclass(frozen=True)
class Probe:
    info: ProbeInfo
    judge: Judge
    needs: Feature | None
    option: Option | None


def probe(
    layer: Layer,
    topic: str,
    *,
    needs: Feature | None = None,
    option: Option | None = None,
    timed: bool = False,
) -> Callable[[Judge], Probe]:
    """The function names the probe, and its docstring says what is done and what is right.

    `topic` completes "It crashes on ...". An agent that gets the probe wrong, and has `option`,
    is tried again with it.
    """

    def define(judge: Judge) -> Probe:
        name, about = judge.__name__.replace("_", "-"), " ".join((judge.__doc__ or "").split())
        info = ProbeInfo(name, layer, about, topic, needs or "", timed)
        return Probe(info, judge, needs, option)

    return define
