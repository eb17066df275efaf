"""AgentScope's stock agent. Version 2 replaced the API, so each version has its own."""

import agentscope

if agentscope.__version__.startswith("1."):
    from babi_agentscope.stock_v1 import StockAgentScope
else:
    from babi_agentscope.stock_v2 import StockAgentScope

__all__ = ["StockAgentScope"]

REQUIRES = ["agentscope>=1.0.10,<3"]
