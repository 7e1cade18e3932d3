"""Paimon's JDBC catalog: a database keeps the names and a lock, and the folder all else."""
