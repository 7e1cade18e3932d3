"""A table as a DataFrame that Catalyst can prune."""
