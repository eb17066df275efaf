"""A run: contestants, workers, trials, and the folder that keeps them."""
