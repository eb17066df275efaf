"""What runs inside a contestant's own processes."""
