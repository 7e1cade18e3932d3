"""Apply a change to the latest state, and write the next snapshot's metadata."""
