"""A pure-Python Spark 4 data source for Apache Paimon Data Evolution tables."""
