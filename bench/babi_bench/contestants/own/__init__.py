"""The user's own agent as a contestant.

All of this runs in the user's Python, 3.9 or later. It imports only the standard library, and a
framework that the agent has already imported.
"""
