"""Shows a workflow: a live row for each step under way, and a line for each that ends."""

from click import style

from babi_common import events
from babi_common.flows.events import FlowStart, FlowStep
from babi_gateway.terminal import activity
from babi_gateway.terminal.activity import dim, one_line
from babi_gateway.terminal.printer import Printer

_MARKS = {
    "done": style("✓", fg="green"),
    "skipped": dim("–"),
    "failed": style("✗", fg="red"),
    "interrupted": style("■", fg="yellow"),
    "retrying": style("↻", fg="yellow"),
}


class FlowPrinter(Printer):
    def __call__(self, event: events.Event) -> None:
        match event:
            case FlowStart(run_id, steps):
                self.tell(dim(f"Run {run_id}: {activity.count(len(steps), 'step')}"))
            case FlowStep():
                self._show_step(event)
            case events.WorkerEvent(event=events.TurnStart() as turn):
                facts = dim(f"{turn.backend} · {turn.model}")
                self._running["", event.agent] = f"{_title(event.agent)} {facts}"
            case events.WorkerEvent(event=events.Done() | events.Error()):
                self._running.pop(("", event.agent), None)  # The step's own line will tell.
            case events.Done(steps=calls, usage=usage):
                super().__call__(event)
                self.tell(dim(f"{activity.count(calls, 'model call')} · {activity.tokens(usage)}"))
            case events.Error(session_id=run_id) if run_id:
                super().__call__(event)
                self.screen.write(dim(f"Finished steps are kept: babi flow --resume {run_id}"))
            case _:
                super().__call__(event)

    def _show_step(self, step: FlowStep) -> None:
        title = _title(step.name)
        if step.state in ("waiting", "running"):
            self._running["", step.name] = f"{title} {dim(step.state)}"
            if not self.screen.live:
                self.tell(f"→ {title} {step.state}")
            return
        self._running.pop(("", step.name), None)
        if step.restored:
            note = f"{step.state} before"
        elif step.state == "done":
            note = f"{step.seconds:.1f} s: {one_line(step.output, 60)}"
        else:
            note = ": ".join(filter(None, [step.state, one_line(step.reason)]))
        self.tell(f"{_MARKS[step.state]} {title} {dim(note)}")


def _title(name: str) -> str:
    return style(one_line(name), bold=True)
