"""What a Spark session gains: `de.extend`, the counterpart in Python of `spark.sql.extensions`, and `de.sql`.

The folder's name is plural because `spark_de.session` is a public function.
"""
