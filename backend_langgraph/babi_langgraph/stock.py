"""LangGraph as its documentation sets it up, for the harness to compare against."""

from typing import Any

import langsmith
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from babi_common.events import Usage
from babi_common.stock import StockAnswer, StockSetup


class StockLangGraph:
    def __init__(self, setup: StockSetup) -> None:
        model = ChatOpenAI(
            model=setup.model,
            base_url=setup.base_url,
            api_key=SecretStr(setup.api_key),
            stream_usage=True,  # Its default at OpenAI's own address.
            use_responses_api=False,
        )
        tools = [
            StructuredTool(
                name=t.name, description=t.description, args_schema=t.parameters, coroutine=t.call
            )
            for t in setup.tools
        ]
        self._graph = create_agent(model, tools, system_prompt=setup.system_prompt)
        self._show_text = setup.show_text
        self._messages: list[Any] = []

    async def ask(self, prompt: str) -> StockAnswer:
        messages = [*self._messages, HumanMessage(prompt)]
        item: Any
        with langsmith.tracing_context(enabled=False):
            stream = self._graph.astream({"messages": messages}, stream_mode=["messages", "values"])
            async for mode, item in stream:
                if mode == "values":
                    self._messages = item["messages"]
                elif isinstance(item[0], AIMessageChunk) and item[0].text:
                    self._show_text(str(item[0].text))
        replies = [m for m in self._messages[len(messages) :] if isinstance(m, AIMessage)]
        counts = [reply.usage_metadata for reply in replies if reply.usage_metadata]
        usage = sum((Usage(c["input_tokens"], c["output_tokens"]) for c in counts), Usage())
        return StockAnswer(str(self._messages[-1].text), len(replies), usage)
