"""What a workflow adds to the bus. Its steps' own events come wrapped in `WorkerEvent`."""

from typing import Literal

from babi_common.events import Event, Usage

StepState = Literal["waiting", "running", "retrying", "done", "skipped", "failed", "interrupted"]


class FlowStart(Event, tag="flow_start"):
    run_id: str
    steps: list[str]


class FlowStep(Event, tag="flow_step"):
    name: str
    state: StepState
    seconds: float = 0.0
    usage: Usage = Usage()
    """The step's own. A nested workflow's is in the events of its steps."""
    model_calls: int = 0
    output: str = ""
    reason: str = ""
    restored: bool = False
    """It finished before the run was resumed."""
    round: int = 0
    """From 1, for a step with `until`."""
