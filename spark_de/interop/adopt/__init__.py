"""Make the files of a Parquet folder or a Delta table the base files of a table, and follow them."""
