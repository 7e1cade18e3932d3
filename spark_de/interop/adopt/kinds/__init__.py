"""One module for each kind of source. Each lists the source's files as they are now."""
