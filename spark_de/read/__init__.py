"""From a snapshot to Arrow batches."""
