"""Snapshots, schemas and manifests."""
