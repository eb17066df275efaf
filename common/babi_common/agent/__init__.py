"""One turn: what a backend is given, and what a tool is given."""
