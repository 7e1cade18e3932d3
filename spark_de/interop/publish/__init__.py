"""Keep a plain Delta or Iceberg table, the *mirror*, equal to some columns and rows of ours.

A record says which of the mirror's files hold the rows of which range groups. Either side may have its files rewritten,
so a tally of the rows decides whether they are still the same.
"""
