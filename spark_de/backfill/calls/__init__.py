"""A user's function: how it is called, and how it is recognised again."""
