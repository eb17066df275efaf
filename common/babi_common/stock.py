"""A framework's stock agent: written as its documentation teaches, with no help from Babi.

The framework makes the schemas, validates, orders the calls, handles errors and keeps the history.
Stock agents can lose data, so only the harness runs them, in throwaway workspaces.
"""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from babi_common.errors import BabiError, ToolError
from babi_common.events import Usage

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from pydantic import BaseModel

ENTRY_POINT_GROUP = "babi.stock_agents"

Feature = Literal[
    "structured output",  # `StockSetup.output_type`
    "hand-off",  # `StockSetup.helper`
    "approval",  # `StockTool.needs_approval`, and `decide`
    "approval inside a tool",  # `StockTool.before_approval`, and `decide`
    "approval after a restart",  # `decide`, in a new process with the same `store`
    "stored sessions",  # `StockSetup.store`
    "resume after a crash",  # `resume`, in a new process with the same `store`
    "tracing",  # `StockSetup.tracer_provider`
    "skills",  # `StockSetup.skills`
    "graph workflows",  # `run_workflow`
    "workflow checkpoints",  # `Workflow.is_resumed`, in a new process with the same `store`
]

Option = Literal[
    "tool errors",  # Tell the model of any exception in a tool.
    "unknown tools",  # Tell the model when it calls a tool that does not exist.
    "optional parameters",  # Let the model leave out a parameter that has a default.
    "reasoning",  # Send a reply's reasoning back with its calls.
    "parallel calls",  # Let the calls of one reply overlap.
    "ordered writes",  # Run the tools that have `writes` in the model's order.
    "call limit",  # Stop a turn at `CALL_LIMIT` model calls.
    "compaction",  # Keep the history within `StockSetup.context_tokens`.
    "large results",  # Keep a tool's result within it.
    "finish check",  # Refuse a stream that ends with no finish reason.
    "stream retry",  # Ask again when a stream breaks.
    "quick cancel",  # Close the stream as soon as the turn is cancelled.
    "open calls",  # Answer the calls that a cancelled turn left without a result.
    "private spans",  # Keep prompts and results out of spans.
    "independent branches",  # Let a workflow's branch continue while another is still at work.
]
"""What a documented option is for. Each framework has its own name for it, or none."""

CALL_LIMIT = 10
DENIED = "The user denied this call."


class NotOfferedError(BabiError):
    """The framework, or this release of it, has no documented way to do what was asked."""

    code = "not_offered"


@contextmanager
def if_released(name: str) -> Iterator[None]:
    """Around the import of something that an older release may lack."""
    try:
        yield
    except ImportError:
        raise NotOfferedError(f"This release has no {name}.") from None


@dataclass(frozen=True)
class StockTool:
    """The same object serves every trial, so cache what the framework makes of it."""

    function: Callable[..., Any]
    """Typed, with a name and a docstring, and plain or async. It is for the framework's decorator.

    It raises `ToolError` for an expected failure, such as a missing file, which the model must
    read. Any other exception is a bug in the tool, and is the framework's to handle.
    """
    writes: bool = False
    needs_approval: bool = False
    before_approval: Callable[[], None] | None = None
    """Code that the tool runs first. Then it asks for approval, and then it runs `function`."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def parameters(self) -> dict[str, Any]:
        """A JSON Schema, for a framework that cannot make its own."""
        return self.arguments_model().model_json_schema()

    def arguments_model(self) -> "type[BaseModel]":
        from pydantic import create_model

        fields: dict[str, Any] = {
            name: (each.annotation, ... if each.default is each.empty else each.default)
            for name, each in inspect.signature(self.function).parameters.items()
        }
        return create_model(self.name, **fields)

    async def call(self, /, **arguments: Any) -> Any:
        """For a loop that has no way of its own to run a tool."""
        if inspect.iscoroutinefunction(self.function):
            return await self.function(**arguments)
        return await asyncio.to_thread(self.function, **arguments)

    def raising(self, failure: Callable[[str], Exception]) -> Callable[..., Any]:
        """`function`, with the framework's own exception for an expected failure."""

        @contextmanager
        def translated() -> Iterator[None]:
            try:
                yield
            except ToolError as error:
                raise failure(error.message) from None

        @wraps(self.function)
        async def run(**arguments: Any) -> Any:
            with translated():
                return await self.function(**arguments)

        return run if inspect.iscoroutinefunction(self.function) else translated()(self.function)


@dataclass(frozen=True)
class Expertise:
    """A second agent, or a skill. The model sees the instructions only once it has chosen it."""

    name: str
    description: str
    instructions: str


@dataclass(frozen=True)
class StockSetup:
    """The harness sets a feature's field only for an agent that offers the feature."""

    base_url: str
    api_key: str
    model: str
    system_prompt: str
    tools: Sequence[StockTool]
    show_text: Callable[[str], None]
    """Takes each piece of the answer as it streams."""
    is_limited: bool = False
    """The harness limits the model calls, so the framework's own limit must be lifted."""
    store: Path | None = None
    """A folder for the framework's own store. Without it, sessions are kept in memory."""
    output_type: "type[BaseModel] | None" = None
    helper: Expertise | None = None
    """A second agent, on the same model and with no tools, that the first can hand work to."""
    skills: Sequence[Expertise] = ()
    tracer_provider: "TracerProvider | None" = None
    option: Option | None = None
    """The one option to turn on. Everything else keeps its default."""
    context_tokens: int = 128_000


@dataclass(frozen=True)
class StockAnswer:
    text: str
    steps: int
    usage: Usage
    output: Any = None
    """What the framework returned for `output_type`."""
    needs_approval: bool = False
    """The turn has paused, and `decide` continues it."""


Results = dict[str, Any]
"""By step. Each is plain JSON, which the engine keeps and does not read."""


@dataclass(frozen=True)
class WorkflowStep:
    name: str
    needs: tuple[str, ...]
    run: Callable[[Results], Awaitable[Any]]
    """Takes the results so far, and gives its own. It applies the step's condition, retries, loop
    and fallback itself, so the engine calls it once, and an exception ends the workflow."""


@dataclass(frozen=True)
class Workflow:
    steps: Sequence[WorkflowStep]
    """Each after those that it needs."""
    is_nested: bool = False
    """It runs inside a step of another."""
    is_resumed: bool = False


class StockAgent:
    """One session of an agent. Let the framework's exceptions, and cancellation, pass."""

    offers: ClassVar[frozenset[Feature]] = frozenset()
    options: ClassVar[Mapping[Option, str]] = {}
    """Each as the framework's documentation names it. The report shows it beside the default."""
    elsewhere: ClassVar[Mapping[Feature | Option, str]] = {}
    """For what it lacks: the separate package or service that its documentation points to."""

    session_id = "main"

    def __init__(self, setup: StockSetup) -> None:
        """Raises `NotOfferedError` if the installed release cannot do what `setup` asks."""
        self.setup = setup

    async def ask(self, prompt: str) -> StockAnswer:
        raise NotImplementedError

    async def decide(self, approved: bool) -> StockAnswer:
        """Answer what the turn paused for, and continue it."""
        raise NotOfferedError("It cannot pause for approval.")

    async def resume(self) -> StockAnswer:
        """Continue the turn that a killed process left in the store."""
        raise NotOfferedError("It cannot resume a turn.")

    async def run_workflow(self, workflow: Workflow) -> Results:
        """Run each step after those that it needs, on the framework's own graph engine."""
        raise NotOfferedError("It has no graph engine.")

    def session(self, session_id: str) -> Self:
        """Another session of the same agent, so keep histories by `session_id`.

        Override this if the framework wants one agent object for each session.
        """
        other = copy.copy(self)
        other.session_id = session_id
        return other

    async def close(self) -> None:
        """Called once, for all sessions. Flush the spans, and close the connections."""
