"""From Arrow batches to data files. Nothing here commits."""
