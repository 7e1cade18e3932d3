"""Everything that imports pyspark. It uses DataFrame calls alone, so Spark Connect works too."""
