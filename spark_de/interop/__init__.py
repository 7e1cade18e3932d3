"""Tables to and from other tools. The modules at this level are lazy views for DuckDB and Polars."""
