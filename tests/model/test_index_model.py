"""Seeded statement sequences: indexed queries equal the same queries on a plain dict of rows."""

import copy
import random

import pyarrow as pa
import pytest

from tests.support.tables import create, tuples

SCHEMA = "id INT, part INT, key INT, text STRING, e VECTOR<FLOAT, 2>, other INT"
WORDS = ["ant", "bee", "cat", "dog", "eel", "fox"]


@pytest.mark.parametrize("seed", range(6))
def test_indexed_queries_equal_a_full_scan(path, seed):
    rng = random.Random(seed)
    options = {
        "global-index.column-update-action": "DROP_PARTITION_INDEX" if seed % 4 == 3 else "IGNORE",
        "btree-index.records-per-range": rng.choice([7, 1000]),
        "global-index.row-count-per-shard": rng.choice([15, 1000]),
        "vector.file.format": rng.choice(["parquet", ""]),
    }
    options = {key: value for key, value in options.items() if value}
    table = create(path, SCHEMA, options, partition_by=["part"] if seed % 2 else [])
    for name, kind in (("key", "btree"), ("text", "btree"), ("text", "full-text"), ("e", "vector")):
        table.create_index(name, kind)
    rows, versions, next_id, narrowed = {}, {}, 0, 0
    make = {
        "key": lambda: rng.choice([None, *range(12)]),
        "text": lambda: rng.choice([None, *WORDS]),
        "e": lambda: rng.choice([None, *[[rng.randrange(1000), rng.randrange(1000)]] * 5]),
    }

    def data(values, name):
        return pa.array([each[name] for each in values], table.schema.field(name).type)

    def some_filter():
        a, b, word = rng.randrange(12), rng.randrange(12), rng.choice(WORDS)
        return rng.choice(
            [
                (f"key = {a}", lambda r: r["key"] == a),
                (f"key IN ({a}, {b}, NULL)", lambda r: r["key"] in (a, b)),
                (f"key > {a} AND key <= {a + 3}", lambda r: r["key"] in range(a + 1, a + 4)),
                (f"key IS NULL OR key < {a // 3}.5", lambda r: r["key"] is None or r["key"] <= a // 3),
                (
                    f"key <> {a} AND text = '{word}'",
                    lambda r: r["key"] not in (a, None) and r["text"] == word,
                ),
                (f"text LIKE '{word[0]}%'", lambda r: r["text"] == word),
                (f"key = {a} OR text = '{word}'", lambda r: r["key"] == a or r["text"] == word),
            ]
        )

    def matching(test):
        return sorted(key for key, row in rows.items() if test(row))

    steps = ["append", "assign", "refresh"] * 3 + ["update", "other", "delete", "compact"] * 2
    steps += ["materialize", "reassign", "expire", "restore"]
    for step in ["append", "refresh", *rng.choices(steps, k=25)]:
        where, test = some_filter()
        if step == "append" or not rows:
            new = {next_id + n: {name: f() for name, f in make.items()} for n in range(rng.randint(1, 16))}
            values = {name: data(new.values(), name) for name in make}
            table.append({"id": list(new), "part": [key % 2 for key in new], **values})
            rows, next_id = rows | new, next_id + len(new)
        elif step == "assign":
            name, (key, row_id) = rng.choice(list(make)), rng.choice(tuples(table, "id", "_ROW_ID"))
            rows[key][name] = make[name]()
            table.update_by_row_id({"_ROW_ID": [row_id], name: data([rows[key]], name)})
        elif step in ("update", "other"):
            hit = matching(test)
            assert table.update(
                {"key" if step == "update" else "other": "id % 12"}, where=where
            ).rows_updated == len(hit)
            for key in hit if step == "update" else ():
                rows[key]["key"] = key % 12
        elif step == "delete":
            table.delete(where)
            rows = {key: row for key, row in rows.items() if not test(row)}
        elif step == "restore":
            version = rng.choice(list(versions))
            table.restore(version)
            rows = copy.deepcopy(versions[version])
        elif step == "expire":
            table.expire_snapshots(retain_min=1, retain_max=1)
            table.remove_orphan_files(older_than="0 s")
            versions.clear()
        else:
            {
                "refresh": table.refresh_index,
                "compact": table.compact,
                "materialize": table.materialize_deletion_vectors,
                "reassign": table.reassign_row_id,
            }[step]()
        versions[table.version] = copy.deepcopy(rows)
        for where, test in (some_filter() for _ in range(4)):
            assert sorted(table.to_arrow(["id"], where=where)["id"].to_pylist()) == matching(test), (
                step,
                where,
            )
            narrowed += bool(table.explain(where=where).indexes)
        if step == "refresh":
            assert all(group.candidates for group in table.explain(where="key >= 0").groups)
        where, test = rng.choice([some_filter(), (None, lambda row: True)])
        word, (x, y) = rng.choice(WORDS), (rng.randrange(1000), rng.randrange(1000))
        hits = table.search("text", word, 1000, where=where, columns=["id"])["id"].to_pylist()
        assert sorted(hits) == [key for key in matching(test) if rows[key]["text"] == word], step
        distance = {k: (e[0] - x) ** 2 + (e[1] - y) ** 2 for k in matching(test) if (e := rows[k]["e"])}
        hits = table.search("e", [x, y], 3, where=where, columns=["id"])["id"].to_pylist()
        assert [distance[key] for key in hits] == sorted(distance.values())[:3], step
    assert narrowed
    table.verify(deep=True)
