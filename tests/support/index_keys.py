"""Awkward values of every type that a B-tree takes, as SQL literals in ascending order."""

KEYS = {
    "BOOLEAN": ["false", "true"],
    "TINYINT": ["-128", "0", "127"],
    "SMALLINT": ["-300", "1", "256"],
    "INT": ["-2147483647", "-1", "256", "2147483647"],
    "BIGINT": ["-9223372036854775807", "1", "256", "9223372036854775807"],
    "FLOAT": ["-1.5", "0.0", "0.25"],
    "DOUBLE": ["-1e300", "0.0", "1e-300", "2.5"],
    "DECIMAL(10, 2)": ["-1.28", "0.00", "2.56"],
    "DECIMAL(38, 2)": [
        "-999999999999999999999999999999999999.99",
        "-1.28",
        "1.28",
        "1234567890123456789012345678901.23",
    ],
    "STRING": ["''", "'a'", "'ab'", "'\uffee'", "'\U0001f600'"],
    "DATE": ["DATE '1969-12-31'", "DATE '1970-01-01'", "DATE '2026-01-01'"],
    "TIMESTAMP_NTZ": [
        "TIMESTAMP_NTZ '1969-12-31 23:59:59.999999'",
        "TIMESTAMP_NTZ '2026-01-01 00:00:00'",
        "TIMESTAMP_NTZ '2026-01-01 00:00:00.000001'",
    ],
}


def key_table(create, path):
    """A column `c<n>` for each type. Row `id` has the literal of that number, or NULL."""
    table = create(path, "id INT, " + ", ".join(f"c{n} {kind}" for n, kind in enumerate(KEYS)))
    table.append({"id": range(6)})
    values = {}
    for n, (kind, literals) in enumerate(KEYS.items()):
        cases = " ".join(f"WHEN {at} THEN CAST({each} AS {kind})" for at, each in enumerate(literals))
        values[f"c{n}"] = f"CASE id {cases} END"
    table.update(values)
    return table


def key_filters(n, kind):
    """Filters on the column of that number, each with the ids that pass."""
    literals = KEYS[kind]
    for at, literal in enumerate(literals):
        yield f"c{n} = CAST({literal} AS {kind})", [at]
    yield f"c{n} > CAST({literals[0]} AS {kind})", list(range(1, len(literals)))
    yield f"c{n} IS NULL", list(range(len(literals), 6))
