"""UPDATE, DELETE, MERGE and updates by row id."""
