"""What competes, and the worker processes in which it runs."""
