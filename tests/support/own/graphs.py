from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt
from pydantic import BaseModel
from till import pay, pay_later


class Receipt(BaseModel):
    total: int


def plain():
    return create_agent("openai:m", [pay])


def direct():
    return create_agent("openai:m", [tool(return_direct=True)(pay)])


def with_checkpointer():
    from langchain_anthropic import ChatAnthropic

    model = ChatAnthropic(model="m", max_tokens=99)
    return create_agent(model, [tool("pay")(pay_later)], checkpointer=InMemorySaver())


def confirming():
    @tool("pay")
    def confirm(order: str) -> str:
        """Pay for an order."""
        return pay(order) if interrupt("Are you sure?") == "yes" else "declined"

    output = ToolStrategy(Receipt)
    return create_agent("openai:m", [confirm], checkpointer=InMemorySaver(), response_format=output)
