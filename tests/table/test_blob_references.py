"""Lists and maps of BLOBs, serialized descriptors, and views of other tables' BLOBs."""

from pathlib import Path

import pytest

import spark_de as de
from spark_de.format.data.descriptors import View, descriptor_text, encode_descriptor, encode_view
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


@pytest.mark.parametrize("options", [{}, {"blob-as-descriptor": True}])
def test_bytes_that_look_like_a_reference_open_no_file(path, tmp_path, options):
    song = tmp_path / "song"
    song.write_bytes(b"tra la la")
    pointer = encode_descriptor(song.as_uri(), 4, -1)
    view = encode_view(View("raw.images", 1, 0))
    assert (
        descriptor_text(pointer) == f"BlobDescriptor{{version=2, uri='{song.as_uri()}', offset=4, length=-1}}"
    )
    table = make(path, ALBUM, [(1, [pointer], [(1, view)], pointer), (2, None, None, None)], options=options)
    table.update_by_row_id({"_ROW_ID": [1], "cover": [pointer[:-1]]})
    table.backfill("made", lambda batch: [pointer] * len(batch), inputs=["id"], dtype="blob")
    assert rows(table.to_arrow(blobs="bytes")) == [
        (1, [pointer], [(1, view)], pointer, pointer),
        (2, None, None, pointer[:-1], pointer),
    ]
    assert table.open_blob(pointer).read() == b"la la"

    links = make(tmp_path / "links", "id int, link blob", options=options | {"blob-descriptor-field": "link"})
    with pytest.raises(de.InvalidInput, match="takes no bytes"):
        links.append({"id": [1], "link": [pointer]})


def test_a_linked_file_is_read_whole_and_missed_by_verify(path, tmp_path):
    photo = tmp_path / "photos/a.png"
    photo.parent.mkdir()
    photo.write_bytes(b"old")
    de.import_files(photo.parent, path, options={"blob-descriptor-field": "content"})
    table = de.Table(path, local=True)
    for content in (b"new and longer", b"n"):
        photo.write_bytes(content)
        assert rows(table, ["content"]) == [(content,)]
    table.verify(deep=True)
    photo.unlink()
    for call in (table.to_arrow, lambda: table.verify(deep=True)):
        with pytest.raises(de.CorruptTable, match="a.png is missing. The table only points"):
            call()
    table.delete("name = 'a.png'")
    table.verify(deep=True)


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
