"""Sessions: the transcript, where it is kept, and the part of it that a model sees."""
