"""Tasks from data: reading a file of rows, and filling a task with each row's values."""
