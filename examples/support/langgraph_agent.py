"""The support agent in LangGraph."""

from langchain.chat_models import init_chat_model
from langchain_core.messages import SystemMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from shop import POLICY, get_order, refund

tools = [get_order, refund]
model = init_chat_model("openai:gpt-4.1-mini").bind_tools(tools)


def call_model(state: MessagesState):
    return {"messages": [model.invoke([SystemMessage(POLICY), *state["messages"]])]}


builder = StateGraph(MessagesState)
builder.add_node("model", call_model)
builder.add_node("tools", ToolNode(tools))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = builder.compile()
