"""The `spark-de` command."""
