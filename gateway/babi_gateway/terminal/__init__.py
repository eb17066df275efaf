"""Turns in a terminal: what is shown, what is asked, and how they are stopped."""
