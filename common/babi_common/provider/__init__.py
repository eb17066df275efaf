"""The shared client, and the repair of what providers send."""
