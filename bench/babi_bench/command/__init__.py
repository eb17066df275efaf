"""`babi bench`: from what the user asked for to a complete run folder."""
