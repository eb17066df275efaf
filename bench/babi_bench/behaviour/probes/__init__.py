"""The probes. Each plays the model, drives the agent, and judges what it saw."""
