"""Backfills and declared columns."""
