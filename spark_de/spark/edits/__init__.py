"""Writes whose rows or expressions come from Spark."""
