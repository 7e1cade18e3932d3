"""Lists and maps of BLOBs, serialized descriptors, and views of other tables' BLOBs."""

from pathlib import Path

import pytest

import spark_de as de
from spark_de.format.descriptors import View, descriptor_text, encode_descriptor, encode_view
from tests.support.samples import make, rows
from tests.support.tables import assert_sound

ALBUM = "id int, shots array<blob>, named map<int, blob>, cover blob"
FIRST = (1, [b"one", None, b"three"], [(-7, b"seven")], None)


def test_the_elements_of_a_list_come_as_descriptors_that_any_write_takes(path):
    table = make(path, ALBUM, [FIRST, (2, None, [], b"c")], options={"blob-compaction.enabled": True})
    (first,) = table.take([0], blobs="descriptor").to_pylist()
    one, _, three = first["shots"]
    assert table.open_blob(three).read() == b"three"
    table.append({"id": [3], "shots": [[three, one]], "named": [first["named"]], "cover": [one]})
    table.append({"id": [4], "shots": [[one]]})
    table.compact()
    assert_sound(table)
    assert rows(table)[2:] == [(3, [b"three", b"one"], FIRST[2], b"one"), (4, [b"one"], None, None)]
    assert rows(table.take([2, 0, 2], ["shots"])) == [
        ([b"three", b"one"],),
        (FIRST[1],),
        ([b"three", b"one"],),
    ]


def test_a_backfill_reads_and_writes_lists_of_blobs(path):
    table = make(path, ALBUM, [FIRST, (2, [], None, None)])
    table.backfill(
        "shots",
        lambda row: [each and each.upper() for each in row["shots"]],
        inputs=["shots"],
        batch_format="row",
    )
    assert rows(table, ["shots"], where="shots is not null") == [([b"ONE", None, b"THREE"],), ([],)]
    assert table.changes(1)["_changed_columns"].to_pylist() == [["shots"]]
    with pytest.raises(de.InvalidInput, match="same key twice"):
        table.append({"id": [3], "named": [[(1, b"a"), (1, b"b")]]})


def test_a_damaged_element_is_neither_read_nor_copied(path):
    table = make(path, ALBUM, [FIRST, (2, None, None, None)])
    (file,) = (each for each in Path(path).rglob("*.blob") if b"three" in each.read_bytes())
    file.write_bytes(file.read_bytes().replace(b"three", b"there"))
    table.delete("id = 2")
    for call in (table.to_arrow, table.materialize_deletion_vectors):
        with pytest.raises(de.CorruptTable, match="checksum"):
            call()


def test_a_serialized_descriptor_stands_for_the_file_that_it_names(path, tmp_path):
    song = tmp_path / "song"
    song.write_bytes(b"tra la la")
    pointer = encode_descriptor(song.as_uri(), 4, -1)
    assert (
        descriptor_text(pointer) == f"BlobDescriptor{{version=2, uri='{song.as_uri()}', offset=4, length=-1}}"
    )
    table = make(path, ALBUM, [(1, [b"x", pointer], None, pointer), (2, None, None, b"plain")])
    assert table.open_blob(pointer).read() == b"la la"
    song.unlink()
    assert rows(table, ["shots", "cover"]) == [([b"x", b"la la"], b"la la"), (None, b"plain")]
    with pytest.raises(de.NotFound, match="song"):
        table.append({"id": [3], "cover": [pointer]})
    with pytest.raises(de.InvalidInput, match="not a whole serialized"):
        table.append({"id": [3], "cover": [pointer[:-1]]})


def test_a_view_follows_its_cell(tmp_path):
    source = make(tmp_path / "raw.db/images", "id int, image blob", [(0, b"zero"), (1, None), (2, b"two")])
    views = [(row_id, encode_view(View("raw.images", 1, row_id))) for row_id in range(3)]
    table = make(tmp_path / "ml.db/picked", "id int, image binary comment '__BLOB_VIEW_FIELD'", views)
    assert rows(table, ["id"], where="image is null") == [(1,)]
    source.update_by_row_id({"_ROW_ID": [2], "image": [b"new"]})
    pointers = table.to_arrow(blobs="descriptor")
    assert table.open_blob(pointers["image"][2]).read() == b"new"
    copy = make(tmp_path / "ml.db/copy", "id int, image blob")
    copy.append(pointers)
    assert rows(copy) == rows(table) == [(0, b"zero"), (1, None), (2, b"new")]
    with pytest.raises(de.InvalidInput, match="points at other tables"):
        table.append({"id": [3], "image": [b"bytes"]})
    source.delete("id = 0")
    with pytest.raises(de.NotFound, match="`_ROW_ID` 0 of raw.images"):
        table.to_arrow()
    table.set_options({"blob-view.resolve.enabled": False})
    assert rows(table) == views


@pytest.mark.parametrize(("name", "message"), [("../x.y", "database.table"), ("ml.t", "circle")])
def test_a_view_that_leads_nowhere_is_named(tmp_path, name, message):
    table = make(tmp_path / "ml.db/t", "id int, v blob", options={"blob-view-field": "v"})
    table.append({"id": [0], "v": [encode_view(View(name, 1, 0))]})
    with pytest.raises(de.InvalidInput, match=message):
        table.to_arrow()
    assert rows(table, ["id"]) == [(0,)]
