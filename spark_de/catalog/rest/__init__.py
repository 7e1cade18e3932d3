"""Paimon's REST catalog: a server keeps the names, and publishes schemas and snapshots."""
