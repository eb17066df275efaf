"""AgentScope 2's `Agent`, as its documentation teaches."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

from agentscope.agent import Agent, ContextConfig, ModelConfig, ReActConfig
from agentscope.credential import OpenAICredential
from agentscope.event import (
    ConfirmResult,
    ModelCallEndEvent,
    ModelCallStartEvent,
    ReplyEndEvent,
    RequireUserConfirmEvent,
    TextBlockDeltaEvent,
    UserConfirmResultEvent,
)
from agentscope.message import Msg, ToolCallState, UserMsg
from agentscope.middleware import TracingMiddleware
from agentscope.model import OpenAIChatModel
from agentscope.permission import PermissionBehavior, PermissionContext, PermissionRule
from agentscope.skill import Skill
from agentscope.state import AgentState
from agentscope.tool import FunctionTool, Toolkit
from pydantic import SecretStr

from babi_common.events import Usage
from babi_common.stock import (
    CALL_LIMIT,
    NotOfferedError,
    Option,
    StockAgent,
    StockAnswer,
    StockSetup,
    StockTool,
    if_released,
)

NO_LIMIT = 10**6
GRACE_CALLS = 5


class StockAgentScope(StockAgent):
    offers = frozenset(
        {
            "structured output",
            "hand-off",
            "approval",
            "approval after a restart",
            "stored sessions",
            "tracing",
            "skills",
        }
    )
    options: ClassVar[Mapping[Option, str]] = {
        "ordered writes": "is_concurrency_safe=False",
        "call limit": "max_iters",
        "compaction": "the model's context_size",
        "stream retry": "ModelConfig(max_retries=2)",
    }

    def __init__(self, setup: StockSetup) -> None:
        super().__init__(setup)
        replies = inspect.signature(Agent.reply_stream).parameters
        if setup.output_type and "structured_schema" not in replies:
            raise NotOfferedError("This release has no structured_schema.")
        size = {"context_size": setup.context_tokens} if setup.option == "compaction" else {}
        credential = OpenAICredential(api_key=SecretStr(setup.api_key), base_url=setup.base_url)
        self._model = OpenAIChatModel(credential, setup.model, **size)
        is_ordered = setup.option == "ordered writes"
        self._tools = [_function_tool(each, is_ordered and each.writes) for each in setup.tools]
        self._agents: dict[str, Agent] = {}
        if setup.tracer_provider:
            from babi_agentscope.tracing import trace_with

            trace_with(setup.tracer_provider)

    async def ask(self, prompt: str) -> StockAnswer:
        schema = self.setup.output_type
        typed = {"structured_schema": schema, "yield_final_msg": True} if schema else {}
        return await self._run(UserMsg("user", prompt), **typed)

    async def decide(self, approved: bool) -> StockAnswer:
        state = self._agent().state
        calls = state.context[-1].get_content_blocks("tool_call")
        results = [
            ConfirmResult(confirmed=approved, tool_call=call)
            for call in calls
            if call.state == ToolCallState.ASKING
        ]
        event = UserConfirmResultEvent(reply_id=state.reply_id, confirm_results=results)
        return await self._run(event)

    async def close(self) -> None:
        if client := getattr(self._model, "client", None):  # Early releases make one for each call.
            await client.close()

    async def _run(self, given: Any, **typed: Any) -> StockAnswer:
        agent = self._agent()
        text, steps, usage, output, is_paused, ending = "", 0, Usage(), None, False, None
        try:
            async for event in self._with_helper(agent).reply_stream(given, **typed):
                match event:
                    case ModelCallStartEvent():
                        text = ""
                    case TextBlockDeltaEvent():
                        text += event.delta
                        self.setup.show_text(event.delta)
                    case ModelCallEndEvent():
                        steps += 1
                        usage += Usage(event.input_tokens, event.output_tokens)
                    case RequireUserConfirmEvent():
                        is_paused = True
                    case ReplyEndEvent():
                        ending = getattr(event, "finished_reason", None)
                    case Msg():
                        output = event.structured_output
        finally:
            if self.setup.store:
                file = self.setup.store / f"{self.session_id}.json"
                file.write_text(agent.state.model_dump_json())
        if ending in ("exceed_max_iters", "error"):  # It reports these, and does not raise.
            raise RuntimeError(f"The reply ended with {ending}.")
        return StockAnswer(text, steps, usage, output, is_paused)

    def _agent(self) -> Agent:
        """An `Agent` holds one conversation, so each session has its own."""
        if self.session_id not in self._agents:
            setup = self.setup
            skills = [Skill(s.name, s.description, s.name, s.instructions, 0) for s in setup.skills]
            self._agents[self.session_id] = Agent(
                "stock",
                setup.system_prompt,
                self._model,
                Toolkit([*self._tools], skills),
                [TracingMiddleware()] if setup.tracer_provider else [],
                self._state(),
                **_configs(setup),
            )
        return self._agents[self.session_id]

    def _state(self) -> AgentState:
        if self.setup.store and (file := self.setup.store / f"{self.session_id}.json").exists():
            return AgentState.model_validate_json(file.read_bytes())
        # A function asks for approval unless a rule allows it.
        allowed = {
            each.name: [_allow(each)] for each in self.setup.tools if not each.needs_approval
        }
        return AgentState(permission_context=PermissionContext(allow_rules=allowed))

    def _with_helper(self, agent: Agent) -> Any:
        if (helper := self.setup.helper) is None:
            return agent
        with if_released("TeamPipeline"):
            from agentscope.pipeline import TeamMember, TeamPipeline

        second = Agent(helper.name, helper.instructions, self._model)
        return TeamPipeline(agent, [TeamMember(agent=second, description=helper.description)])


def _configs(setup: StockSetup) -> dict[str, Any]:
    match setup.option:
        case "call limit":  # It makes a few more calls for a structured output.
            return {"react_config": ReActConfig(max_iters=CALL_LIMIT - GRACE_CALLS)}
        case "compaction":
            return {"context_config": ContextConfig(reserve_ratio=0.25)}
        case "stream retry":
            return {"model_config": ModelConfig(max_retries=2)}
    return {"react_config": ReActConfig(max_iters=NO_LIMIT)} if setup.is_limited else {}


@cache
def _function_tool(given: StockTool, is_ordered: bool) -> FunctionTool:
    return FunctionTool(given.function, is_concurrency_safe=not is_ordered)


def _allow(tool: StockTool) -> PermissionRule:
    allow = PermissionBehavior.ALLOW
    return PermissionRule(tool_name=tool.name, rule_content=None, behavior=allow, source="code")
