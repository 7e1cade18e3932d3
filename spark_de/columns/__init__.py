"""Declared columns: their definitions, freshness and refresh; and copying columns between versions."""
