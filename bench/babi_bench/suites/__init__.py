"""Suites: their tasks, the forms they come in, and their checks."""
