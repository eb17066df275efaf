"""Skills: instructions, files and commands that the agent loads when a task calls for them."""

from babi_common.skills.catalog import Catalog, Skill, load_skills
from babi_common.skills.tools import equip

__all__ = ["Catalog", "Skill", "equip", "load_skills"]
