"""The `paimon_de` data source: its batch and streaming readers and writers."""
