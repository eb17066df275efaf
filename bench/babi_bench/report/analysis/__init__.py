"""What a run's trials show, as data."""
