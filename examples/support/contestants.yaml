# One agent with two prompts. `system_prompt` is added after the agent's own.
contestants:
  plain: {agent: langgraph_agent.py:graph}
  careful:
    agent: langgraph_agent.py:graph
    system_prompt: Always call get_order first. Check the status and days_ago before you refund.
