"""The fault suite: what real providers send, and how each contestant takes it."""
