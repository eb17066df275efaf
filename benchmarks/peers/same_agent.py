"""The one PydanticAI agent that Babi, pydantic-evals and Inspect AI each run unchanged."""

from pydantic_ai import Agent
from workload import SYSTEM, read_file

# Inspect's bridge takes only calls to a model of this name. The others take any name.
agent = Agent("openai-chat:inspect", instructions=SYSTEM, tools=[read_file])
