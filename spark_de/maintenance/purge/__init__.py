"""Erase deleted rows and replaced values for good."""
