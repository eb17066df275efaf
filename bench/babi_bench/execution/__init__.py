"""Runs trials: in which order and where, how each is measured, and its outcome."""
