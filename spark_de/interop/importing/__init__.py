"""Copy the rows of files into a table."""
