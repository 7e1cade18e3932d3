"""Run tasks on Spark's executors."""
