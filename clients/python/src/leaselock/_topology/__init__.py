"""Which server has a key, and how to connect to it, according to the user's client."""
