"""Named agents, and the tool with which a supervisor hands them tasks."""

from babi_common.delegation.agents import NamedAgent, Roster, load_agents
from babi_common.delegation.tools import equip

__all__ = ["NamedAgent", "Roster", "equip", "load_agents"]
