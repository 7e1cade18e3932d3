"""Lets Spark find the `paimon_de` format without a call to `spark_de.register`."""
