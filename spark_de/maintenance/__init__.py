"""Upkeep: compaction, renumbering, expiry and checks."""
