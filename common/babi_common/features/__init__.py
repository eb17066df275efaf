"""What an agent can do. Each feature adds its tools and its part of the prompt to a turn."""
