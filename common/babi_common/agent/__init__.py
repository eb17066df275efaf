"""One turn: the Runner, what it gives a backend, and what it gives a tool."""
