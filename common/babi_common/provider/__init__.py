"""The one way to a model: the client, and a codec for each protocol."""
