"""Watching a running job, pacing it and stopping it."""
