"""Writes reports for a terminal, a browser or another program."""
