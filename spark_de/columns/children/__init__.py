"""Child tables: a function gives any number of rows for each row of a parent.

No row of the child names its parent's row. The child keeps *facts* instead: parent rows with this hash give rows with
those hashes. The facts of the parent's present rows say which rows the child should have, and a refresh makes up the
difference. So nothing depends on row ids, nor has to be committed together with the rows.
"""
