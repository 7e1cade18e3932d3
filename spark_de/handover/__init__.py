"""Lazy views of a table for other engines, which push their columns and filters down."""
