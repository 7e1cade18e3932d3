"""Manifests of many rows are decoded by stepping through all rows together. fastavro is the witness."""

import datetime as dt
import io
import pickle
import random
from unittest import mock

import fastavro
import pytest

from spark_de.errors import Unsupported
from spark_de.format.metadata import avro, avro_columns
from spark_de.format.metadata.binary_row import encode_row
from spark_de.format.metadata.manifest import DataFile, Entry, Manifest, Partition, Stats, Traits
from spark_de.format.metadata.manifest_file import decode_manifest, encode_manifest
from spark_de.format.metadata.manifest_list import decode_manifest_list, encode_manifest_list
from spark_de.format.types import DataType
from tests.support.manifests import decoded_one_by_one, decoded_together

KEYS = [DataType("INT"), DataType("VARCHAR", size=1000)]
NEWER_FIELDS = [
    (),
    (('_TAGS:["null", {"type": "array", "items": "string"}]', ("a", "b")),),
    (('_WEIGHT:["null", "double"]', 1.5),),
]


def some_stats(draw):
    nulls = tuple(draw.choice([None, 0, 1, 2**40]) for _ in range(draw.randrange(5)))
    return Stats(draw.randbytes(draw.randrange(300)), draw.randbytes(12), draw.choice([None, nulls, nulls]))


def some_entries(count, keys=KEYS, seed=0):
    draw = random.Random(seed)
    entries = []
    for number in range(count):
        values = [draw.choice([None, 1, 2]), draw.choice(["a", "é" * 100])]
        traits = Traits(
            Partition.of(values[: len(keys)], keys),
            schema_id=draw.randrange(3),
            write_cols=draw.choice([None, (), ("a",), ("a", "b.c", "n" * 200)]),
            min_sequence=draw.choice([-(2**63), -1, 5]),
            max_sequence=number // 7,
            source=draw.choice([None, 0, 1]),
            stats_cols=draw.choice([None, ("a",)]),
            column_sequences=draw.choice([None, (1, 300)]),
            embedded_index=draw.choice([None, b"", b"\x04\x00"]),
            other=draw.choice(NEWER_FIELDS),
        )
        file = DataFile(
            traits,
            name=f"dätä-{number}.parquet",
            size=draw.choice([0, 63, 64, 2**63 - 1]),
            row_count=draw.randrange(10**6),
            first_row_id=draw.choice([None, draw.randrange(2**50)]),
            stored_stats=some_stats(draw),
            extra_files=draw.choice([(), ("x.index",)]),
            created=draw.choice([None, avro.EPOCH + dt.timedelta(milliseconds=draw.randrange(-9, 2**41))]),
            external_path=draw.choice([None, "s3://bucket/x"]),
        )
        entries.append(Entry(draw.random() < 0.8, file))
    return entries


def rewritten(data, change=None, drop=(), **keywords):
    """The same rows as fastavro writes them."""
    definition, rows = avro.read(data)
    rows = list(rows)
    for record in (definition, avro.member(definition, "_FILE")):
        record["fields"][:] = [field for field in record["fields"] if field["name"] not in drop]
    if change:
        change(rows[150])
    out = io.BytesIO()
    fastavro.writer(out, definition, rows, **keywords)
    return out.getvalue()


def encoded_rows(data):
    return b"".join(block.bytes_.getvalue() for block in avro.read_blocks(data)[1])


@pytest.mark.parametrize("decoded", [decoded_together, decoded_one_by_one])
@pytest.mark.parametrize("keys", [[], KEYS])
@pytest.mark.parametrize("count", [1, 2, 300])
def test_both_decoders_give_back_what_was_written(decoded, keys, count):
    entries = some_entries(count, keys, seed=count)
    with decoded():
        assert list(decode_manifest(encode_manifest(entries), keys)) == entries


@pytest.mark.parametrize("decoded", [decoded_together, decoded_one_by_one])
@pytest.mark.parametrize("count", [1, 300])
def test_both_decoders_give_back_a_manifest_list(decoded, count):
    draw = random.Random(0)
    manifests = [
        Manifest(f"manifest-{n}", n**5, n, 0, some_stats(draw), 1, draw.choice([None, range(n, 2 * n + 1)]))
        for n in range(count)
    ]
    manifests[0] = manifests[0]._replace(buckets_and_levels=(None, -1, 0, 5), other=NEWER_FIELDS[1])
    with decoded():
        assert decode_manifest_list(encode_manifest_list(manifests)) == manifests


def test_rows_are_encoded_to_the_bytes_that_fastavro_writes():
    data = encode_manifest(some_entries(300))
    assert encoded_rows(data) == encoded_rows(rewritten(data))


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_other_codecs_small_blocks_and_older_fields_read_the_same(codec):
    entries = some_entries(300)
    data = rewritten(encode_manifest(entries), drop={"_EXTERNAL_PATH"}, codec=codec, sync_interval=2000)
    with decoded_together():
        found = list(decode_manifest(data, KEYS))
        assert found == [Entry(added, file.changed(external_path=None)) for added, file in entries]


def test_statistics_that_look_like_the_start_of_an_entry_are_not_taken_for_one():
    entries = some_entries(300)
    decoy = encoded_rows(encode_manifest(entries[:1]))
    entries[7] = Entry(True, entries[7].file.changed(stats=Stats(decoy, decoy, ())))
    assert list(decode_manifest(encode_manifest(entries), KEYS)) == entries


def test_entries_of_one_name_keep_their_own_statistics():
    entries = [Entry(added, file.changed(name="same.parquet")) for added, file in some_entries(300)]
    with decoded_together():
        assert list(decode_manifest(encode_manifest(entries), KEYS)) == entries


def test_a_renamed_copy_keeps_its_statistics():
    entries = some_entries(300)
    copy = decode_manifest(encode_manifest(entries), KEYS).files[5].changed(name=entries[6].file.name)
    assert copy.stats == entries[5].file.stats


def test_a_task_takes_its_own_statistics_along_and_not_its_manifest():
    entries = some_entries(300)
    sent = pickle.dumps(decode_manifest(encode_manifest(entries), KEYS).files[5])
    assert len(sent) < 2000
    assert pickle.loads(sent) == entries[5].file


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda row: row.update(_KIND=2), ValueError, "dätä-150.parquet is not valid"),
        (lambda row: row["_FILE"].update(_ROW_COUNT=-1), ValueError, "dätä-150.parquet is not valid"),
        (lambda row: row["_FILE"].update(_FILE_NAME="../x"), ValueError, "../x is not valid"),
        (lambda row: row.update(_PARTITION=encode_row([], [])), ValueError, "0 values where 2 belong"),
        (lambda row: row.update(_VERSION=3), Unsupported, "Version 3"),
    ],
)
def test_one_bad_entry_among_many_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        decode_manifest(rewritten(encode_manifest(some_entries(300)), change), KEYS)


def test_a_manifest_without_a_required_field_is_refused():
    with pytest.raises(ValueError, match="no _FILE_SIZE"):
        decode_manifest(rewritten(encode_manifest(some_entries(3)), drop={"_FILE_SIZE"}), KEYS)


def test_the_decoders_agree_on_damaged_bytes_that_no_checksum_covers():
    good = rewritten(encode_manifest(some_entries(4)), sync_interval=600)

    def outcome(data, many_rows):
        with mock.patch.object(avro_columns, "_MANY_ROWS", many_rows):
            try:
                return [(added, file.changed()) for added, file in decode_manifest(data, KEYS)]
            except Exception:  # the caller reports any of them as CorruptTable
                return None

    draw = random.Random(0)
    outcomes = []
    for at in draw.sample(range(good.index(good[-16:]), len(good)), 500):
        data = good[:at] + bytes([good[at] ^ 1 << draw.randrange(8)]) + good[at + 1 :]
        outcomes.append(outcome(data, 1))
        assert outcomes[-1] == outcome(data, 1000), at
    assert 50 < outcomes.count(None) < 450
