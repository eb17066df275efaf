from agents import Agent, function_tool
from till import pay

cashier = Agent(name="cashier", instructions="You take payments.", tools=[function_tool(pay)])
triage = Agent(name="triage", instructions="You pass customers on.", handoffs=[cashier])
