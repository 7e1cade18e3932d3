"""Upkeep: compaction, renumbering, expiry, erasure and checks."""
