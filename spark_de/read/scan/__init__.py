"""Scans: the groups and rows that may match, by statistics and by index, and reading them."""
