"""Skills: instructions, files and commands that the agent loads when a task calls for them."""

from babi_common.features.skills.catalog import load_skills
from babi_common.features.skills.tools import setup

__all__ = ["load_skills", "setup"]
