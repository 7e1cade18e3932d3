"""`spark_de.sql`: SQL statements on Paimon tables. We read their structure; Spark evaluates their expressions."""
