"""Global index files."""
