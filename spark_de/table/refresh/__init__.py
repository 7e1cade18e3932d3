"""`Table.refresh`: bring a table up to date, upstream first."""
