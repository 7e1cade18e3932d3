"""Seeded statement sequences: a refresh equals a full recompute, and computes only what changed."""

import random

import pyarrow as pa
import pytest

import spark_de as de
from tests.support.tables import create, tuples


def label(key, text):
    return None if text == "none" else f"{key}:{text}"


@pytest.mark.parametrize("seed", range(8))
def test_a_refresh_equals_a_full_recompute_and_calls_only_for_stale_rows(path, seed, as_if_large):
    if seed % 4 >= 2:
        as_if_large()
    rng, seen = random.Random(seed), []
    table = create(path, "id INT, part INT, text STRING", partition_by=["part"] if seed % 2 else [])

    def function(batch):
        seen.extend(batch["id"].to_pylist())
        return list(map(label, *batch.to_pydict().values()))

    def edited(batch):
        return ["edited"] * len(batch)

    edited.__name__ = function.__name__
    table.define_column("label", function, inputs=["id", "text"], dtype="string")
    table.define_column("size", "length(label)")
    texts, manual, dirty, next_id, version = {}, {}, set(), 0, 1

    def new_text():
        return rng.choice([None, "none", *[f"t{rng.random()}"] * 8])

    def some_ids():
        return rng.sample(sorted(texts), min(len(texts), rng.randint(1, 4)))

    def assign(column, values):
        row_id = dict(tuples(table, "id", "_ROW_ID"))
        table.update_by_row_id(
            {"_ROW_ID": [row_id[key] for key in values], column: pa.array(values.values(), pa.string())}
        )

    steps = ["append", "update", "refresh"] * 4 + ["delete", "compact", "expire"] * 2
    steps += ["materialize", "same", *["overwrite output"] * 3, "version", "edit", "edit"]
    for step in ["append", *rng.choices(steps, k=35), "refresh"]:
        if step == "append" or not texts:
            new = {key: new_text() for key in range(next_id, next_id + rng.randint(1, 20))}
            text = pa.array(new.values(), pa.string())
            table.append({"id": list(new), "part": [key % 2 for key in new], "text": text})
            texts, dirty, next_id = texts | new, dirty | set(new), next_id + len(new)
        elif step == "update":
            new = {key: f"u{rng.random()}" for key in some_ids()}
            assign("text", new)
            texts, dirty = texts | new, dirty | set(new)
            manual = {key: value for key, value in manual.items() if key not in new}
        elif step == "same":
            table.update({"text": "text"})
        elif step == "overwrite output":
            new = dict.fromkeys(some_ids(), f"by hand {rng.random()}")
            assign("label", new)
            manual, dirty = manual | new, dirty - set(new)
        elif step == "delete":
            gone = some_ids()
            table.delete(f"id IN ({', '.join(map(str, gone))})")
            texts, dirty = {key: text for key, text in texts.items() if key not in gone}, dirty - set(gone)
        elif step == "compact":
            table.compact()
        elif step == "expire":
            table.expire_snapshots(retain_min=1, retain_max=1)
            table.remove_orphan_files(older_than="0 s")
        elif step == "materialize":
            table.materialize_deletion_vectors()
        elif step == "version":
            version, dirty = version + 1, set(texts) - set(manual)
            table.define_column("label", function, inputs=["id", "text"], version=str(version))
        elif step == "edit" and version == 1:
            with pytest.raises(de.InvalidInput, match="not the same function"):
                table.refresh_columns({"label": edited})
        else:
            seen.clear()
            call = {"batch_size": rng.choice([3, None]), "commit_every": rng.choice([5, None])}
            table.refresh_columns({"label": function}, checkpoint=rng.random() < 0.3, **call)
            assert sorted(seen) == sorted(dirty)
            labels = {key: manual.get(key) or label(key, text) for key, text in texts.items()}
            expected = [(key, value, value and len(value)) for key, value in sorted(labels.items())]
            assert sorted(tuples(table, "id", "label", "size")) == expected
            assert table.stale_columns() == {}
            dirty = set()
        stale = table.stale_columns().get("label")
        assert (stale.rows if stale else 0) == len(dirty), step
    table.verify(deep=True)
