"""Spark SQL as text: its lexer, the names in it, and values printed as literals. Needs no JVM."""
