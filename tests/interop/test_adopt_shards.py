"""WebDataset shards as a source."""

import gzip
import os
import tarfile
from pathlib import Path

import pyarrow as pa
import pytest

import spark_de as de
from spark_de.storage import Store
from spark_de.storage.coalescing import affordable_gap
from tests.support.linked import read_by_webdataset, tar_bytes, without_nulls, write, write_shard
from tests.support.servers.s3 import s3  # noqa: F401


def adopt(path, source, **arguments):
    return de.Table.adopt(path, source, format="WebDataset", local=True, **arguments)


def samples(*numbers, size=8):
    return {f"{n:03}": {"jpg": (b"%d" % n).ljust(size), "cls": b"%d" % (n % 3)} for n in numbers}


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_the_samples_are_those_that_webdataset_reads(path, tmp_path, format):
    members = [
        ("__notes__/a.txt", b"passed over"),
        ("README", b"passed over"),
        ("./v1.2/a.JPG", b"a"),
        ("./v1.2/a.seg.png", b""),
        ("é" * 90 + ".json", b"x" * 513),
        ("b.jpg", b"b"),
    ]
    write(tmp_path / "shards/sub/0.tar", tar_bytes(members, format))
    write(tmp_path / "shards/sub/0_stats.json", b"{}")
    write_shard(tmp_path / "shards/1.tar", samples(1, 2))
    write_shard(tmp_path / "shards/empty.tar", {})
    table = adopt(path, tmp_path / "shards")
    assert without_nulls(table.to_arrow()) == read_by_webdataset(tmp_path / "shards")
    assert table.count() == 5
    table.verify(deep=True)


def test_a_shard_that_was_written_anew_is_never_read_at_the_old_places(path, tmp_path):
    write_shard(tmp_path / "shards/0.tar", samples(1, 2))
    table = adopt(path, tmp_path / "shards")
    table.add_column("mine", "string")
    table.update({"mine": "upper(key)"})
    version = table.version
    begun = iter(table.to_dataset(["jpg"], batch_size=1, shuffle="full"))
    next(begun)
    descriptors = table.to_arrow(["jpg"], blobs="descriptor")
    copy = de.Table.create(f"{path}-copy", "id int, jpg blob", local=True)
    write_shard(tmp_path / "shards/0.tar", samples(2, 1))
    for read in (
        table.to_arrow,
        lambda: table.take([0]),
        lambda: next(begun),
        lambda: table.open_blob(descriptors[0][0]).read(),
        lambda: copy.append(descriptors),
        lambda: table.backfill(
            "n", lambda row: 1, inputs=["jpg"], dtype="int", batch_format="row", on_error="keep"
        ),
        lambda: table.verify(deep=True),
    ):
        with pytest.raises(de.CorruptTable, match=r"0\.tar.*sync"):
            read()
    assert table.to_arrow(["key", "mine"]).num_rows == 2
    table.sync()
    with pytest.raises(de.InvalidInput, match="rewritten or removed a shard"):
        table.restore(version)
    with pytest.raises(de.Unsupported, match="cannot be updated"):
        table.update({"jpg": None})
    assert [(row["mine"], row["jpg"].strip()) for row in table.to_arrow().to_pylist()] == [
        ("002", b"2"),
        ("001", b"1"),
    ]


@pytest.mark.parametrize(
    ("pattern", "count"), [("train-*", 3), ("train-{01..02}.tar", 2), ("*-{00,02}.tar", 3), ("val-00.tar", 1)]
)
def test_a_pattern_chooses_shards(path, tmp_path, pattern, count):
    for number, name in enumerate(["train-00", "train-01", "train-02", "val-00"]):
        write_shard(tmp_path / f"shards/{name}.tar", samples(number))
    assert adopt(path, tmp_path / "shards" / pattern).count() == count


def test_keys_that_start_anew_in_each_shard_need_the_shard_too(path, tmp_path):
    for name in "ab":
        write_shard(tmp_path / f"shards/{name}.tar", samples(1, 2))
    with pytest.raises(de.InvalidInput, match=r'key=\["shard", "key"\]'):
        adopt(path, tmp_path / "shards")
    assert not list(Path(path).rglob("*.parquet"))
    table = adopt(path, tmp_path / "shards", key="shard, key")
    table.add_column("mine", "string")
    table.update({"mine": "concat(shard, key)"})
    write_shard(tmp_path / "shards/a.tar", samples(2, 3))
    table.sync()
    assert table.to_arrow(["mine"])[0].to_pylist() == ["b.tar001", "b.tar002", "a.tar002", None]


WHOLE = tar_bytes([("a.jpg", b"a" * 600), ("b.jpg", b"b")])


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("1.tar", WHOLE[:700], "being written"),
        ("1.tar", WHOLE[:1536], "being written"),
        ("1.tar", WHOLE[:1536] + b"damage" + WHOLE[1542:], "being written"),
        ("1.tar", gzip.compress(WHOLE), "uncompressed"),
        ("1.tar.gz", gzip.compress(WHOLE), "is compressed"),
        ("1.tar", tar_bytes([("a.jpg", b""), ("a.JPG", b"")]), r"a\.jpg twice"),
        ("1.tar", tar_bytes([("a.key", b"")]), "cannot name a column"),
        ("1.tar", tar_bytes([("a.jpg", b""), ("b.jpg", b""), ("a.txt", b"")]), "neighbours"),
        ("1.tar", tar_bytes([(f"a.{n}.jpg", b"") for n in range(200)]), "dots"),
        ("1.tar", tar_bytes([("001.jpg", b"")]), "older one still has it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_shard_is_named_and_nothing_changes(path, tmp_path, name, data, cause):
    write_shard(tmp_path / "shards/0.tar", samples(1))
    table = adopt(path, tmp_path / "shards")
    write(tmp_path / "shards" / name, data)
    with pytest.raises(de.Error, match=cause):
        table.sync()
    assert (table.version, table.schema.names) == (1, ["key", "shard", "jpg", "cls"])


@pytest.mark.parametrize("shuffle", [False, True, "full"])
def test_an_epoch_has_each_sample_with_its_added_column(path, tmp_path, shuffle):
    for start in (0, 20):
        write_shard(tmp_path / f"shards/{start}.tar", samples(*range(start, start + 20)))
    table = adopt(path, tmp_path / "shards")
    table.add_column("n", "long")
    table.update({"n": "cast(key AS int)"})
    data = table.to_dataset(["jpg", "n"], batch_size=7, shuffle=shuffle, where="n % 2 = 0")
    rows = pa.Table.from_batches(data, data.schema).to_pylist()
    assert sorted((row["n"], int(row["jpg"])) for row in rows) == [(n, n) for n in range(0, 40, 2)]


def test_neighbours_take_one_request_and_a_filter_spares_the_others_bytes(path, s3):  # noqa: F811
    folder = Store(s3.new_location(), s3.storage_options)
    members = [(f"{n:03}.{ending}", os.urandom(10_000)) for n in range(200) for ending in ("jpg", "png")]
    folder.write("0.tar", shard := tar_bytes(members))
    table = adopt(path, folder.root, storage_options=s3.storage_options)
    s3.reset()
    rows = table.to_arrow(["jpg", "png"]).to_pylist()
    assert [data for row in rows for data in row.values()] == [data for _, data in members]
    assert s3.counts()["GET"] == 1
    s3.reset()
    assert len(table.to_arrow(where="key LIKE '%0'")) == 20
    assert s3.bytes_read() < len(shard) / 9


def test_gaps_of_one_size_are_read_all_or_not_at_all():
    assert affordable_gap([(n * 30_000, 10_000) for n in range(10)]) < 20_000
    assert affordable_gap([(n * 30_000, 25_000) for n in range(10)]) == 5_000


def test_a_dry_run_counts_the_samples_of_a_shard_that_is_not_synced_yet(path, tmp_path):
    write_shard(tmp_path / "shards/0.tar", {"a": {"jpg": b"one"}})
    table = adopt(path, tmp_path / "shards")
    table.define_column("size", "length(jpg)")
    table.refresh()
    write_shard(tmp_path / "shards/0.tar", {"a": {"jpg": b"one"}})
    table.sync()
    write_shard(tmp_path / "shards/0.tar", {"a": {"jpg": b"one"}})
    step = table.refresh(dry_run=True).steps[-1]
    assert (step.kind, step.is_estimate, step.rows > 0) == ("column", True, True)
    assert table.refresh().steps[-1].rows == 0
