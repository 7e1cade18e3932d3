"""The SQL statements that spark-de runs itself, a module for each family."""
