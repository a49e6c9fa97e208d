"""The local playground: the whole service on embedded parts, reaching nothing real."""
