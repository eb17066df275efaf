"""Workflows: graphs of agent steps, each on whichever backend it names."""
