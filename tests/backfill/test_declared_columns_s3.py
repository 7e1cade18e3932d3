import pytest

from tests.support.servers.s3 import s3  # noqa: F401
from tests.support.tables import create


def test_refreshing_indexing_and_searching_work_on_an_object_store(s3):  # noqa: F811
    table = create(s3.new_location(), "id INT, text STRING", storage_options=s3.storage_options)
    table.append({"id": range(4), "text": ["a fox", "a dog", "a hen", "an eel"]})
    seen, dies = [], [True]

    def embed(batch):
        if batch["id"][0].as_py() == 3 and dies:
            raise SystemExit(dies.pop())
        seen.extend(batch["id"].to_pylist())
        return [[n, 0] for n in batch["id"].to_pylist()]

    table.define_column("e", embed, inputs=["id"], dtype="array<float>")
    with pytest.raises(SystemExit):
        table.refresh_columns({"e": embed}, batch_size=1, checkpoint=True)
    table.refresh_columns({"e": embed}, batch_size=1, checkpoint=True)
    assert (sorted(seen), table.stale_columns(), table.checkpoints()) == ([0, 1, 2, 3], {}, [])
    for name, kind in (("id", "btree"), ("text", "full-text"), ("e", "vector")):
        table.create_index(name, kind)
    assert table.search("e", [2.9, 0], 1, where="id < 3")["id"].to_pylist() == [2]
    assert table.search("text", "dog")["id"].to_pylist() == [1]
