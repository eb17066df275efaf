"""The loopback model server that plays, replays or relays, and meters every request."""
