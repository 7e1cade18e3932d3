"""Data files, BLOB files and deletion vectors."""
