"""`de.extend`: the counterpart in Python of `spark.sql.extensions`."""
