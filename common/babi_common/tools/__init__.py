"""The tools, written once for every backend."""
