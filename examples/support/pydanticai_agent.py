"""The support agent in PydanticAI."""

from pydantic_ai import Agent
from shop import POLICY, get_order, refund

agent = Agent("openai:gpt-4.1-mini", instructions=POLICY, tools=[get_order, refund])
