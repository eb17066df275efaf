"""Runs shell commands, confined by bubblewrap or not, and never leaves a process behind."""

from babi_common.sandbox.bubblewrap import sandbox_problem
from babi_common.sandbox.command import CommandResult, run_command

__all__ = ["CommandResult", "run_command", "sandbox_problem"]
