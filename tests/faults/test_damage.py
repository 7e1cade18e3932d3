"""A damaged file gives an error that names it, never fewer rows. Sizes and nesting have limits."""

import json
import os
import shutil
from pathlib import Path

import pytest

import spark_de as de
from spark_de.catalog.log import MAX_AVRO_BYTES, MAX_JSON_BYTES
from spark_de.format.metadata.manifest import MAX_FILE_ROWS
from spark_de.format.paths import data_path, index_path
from spark_de.format.types import MAX_NESTING
from spark_de.table.context import context_of
from tests.maintenance.test_verify import force_files
from tests.support.tables import filled, filled_media, groups, reopen, stored


def build(path, size):
    t = filled_media(path, size, size)
    t.update({"v": "v + 1"})
    t.delete(f"id < {size - 2}")
    return t


def paths(t):
    state = context_of(t).state()
    snapshot, group = state.snapshot, groups(t)[0]
    return {
        "schema": "schema/schema-0",
        "snapshot": "snapshot/snapshot-4",
        "base list": f"manifest/{snapshot.base_manifest_list}",
        "delta list": f"manifest/{snapshot.delta_manifest_list}",
        "manifest": f"manifest/{state.manifests[-1].name}",
        "index manifest": f"manifest/{snapshot.index_manifest}",
        "deletion": index_path(state.schema, group.deletion.file),
        "data": data_path(state.schema, group.anchor),
        "column": data_path(state.schema, group.normal[0].file),
        **{each.file.kind: data_path(state.schema, each.file) for each in group.dedicated},
    }


KINDS = ["schema", "snapshot", "base list", "delta list", "manifest", "index manifest", "deletion", "data"]
KINDS += ["column", "blob", "vector"]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return build(tmp_path_factory.mktemp("own"), 3), build(tmp_path_factory.mktemp("foreign"), 40)


def damages(kind, data, foreign):
    yield from (None, b"", data[:1], data[: len(data) // 2], data[:-1], bytes(len(data)), b"PAR1 {}")
    if data.startswith(b"Obj") and (header := data.index(data[-16:]) + 16) < len(data):
        yield data[:header]  # which is valid Avro
    if kind != "schema":  # both tables have the same
        yield foreign


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_missing_or_foreign_file_is_named(tables, tmp_path, kind):
    own, other = tables
    expected = own.to_arrow()
    path = Path(shutil.copytree(own.path, tmp_path / "t"), paths(own)[kind])
    foreign = Path(other.path, paths(other)[kind]).read_bytes()
    if kind in ("base list", "manifest") and len(foreign) == path.stat().st_size:
        foreign += b"\0"  # random names can make the sizes agree, which the next test covers
    for data in damages(kind, path.read_bytes(), foreign):
        if data == foreign and kind == "delta list":
            continue  # a delete's is empty in every table
        path.unlink(missing_ok=True)
        if data is not None:
            path.write_bytes(data)
        for read in (de.Table.to_arrow, de.Table.verify, de.Table.materialize_deletion_vectors):
            with pytest.raises(de.CorruptTable, match=path.name):
                read(de.Table(tmp_path / "t", local=True))
    path.write_bytes(Path(own.path, paths(own)[kind]).read_bytes())
    assert de.Table(tmp_path / "t", local=True).to_arrow() == expected
    assert stored(de.Table(tmp_path / "t")) == stored(own)


def test_a_foreign_list_of_the_recorded_size_fails_on_the_manifest_that_it_names(tables, tmp_path):
    own, other = tables
    copy = Path(shutil.copytree(own.path, tmp_path / "t"))
    foreign = Path(other.path, paths(other)["base list"])
    shutil.copyfile(foreign, copy / paths(own)["base list"])
    snapshot = copy / paths(own)["snapshot"]
    recorded = json.loads(snapshot.read_text()) | {"baseManifestListSize": foreign.stat().st_size}
    snapshot.write_text(json.dumps(recorded))
    with pytest.raises(de.CorruptTable, match=f"{context_of(other).state().manifests[0].name} is missing"):
        de.Table(copy, local=True).to_arrow()


@pytest.mark.parametrize(
    ("kind", "limit"),
    [("snapshot", MAX_JSON_BYTES), ("schema", MAX_JSON_BYTES), ("index manifest", MAX_AVRO_BYTES)],
)
def test_an_oversized_file_is_refused_unread(tmp_path, kind, limit):
    t = build(tmp_path, 3)
    path = tmp_path / paths(t)[kind]
    os.truncate(path, limit + 1)
    with pytest.raises(de.CorruptTable, match=f"{path.name}.*limit of {limit >> 20} MiB"):
        reopen(t).to_arrow()


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 100_000])
def test_deep_nesting_is_refused(tmp_path, depth):
    t, path = filled(tmp_path, 1), tmp_path / "schema" / "schema-0"
    nested = '{"type": "ARRAY", "element": ' * depth + '"INT"' + "}" * depth
    path.write_text(path.read_text().replace('"BIGINT"', nested, 1))
    with pytest.raises(de.CorruptTable, match="schema-0"):
        reopen(t).to_arrow()


@pytest.mark.parametrize("rows", [-1, MAX_FILE_ROWS, MAX_FILE_ROWS + 1])
def test_an_absurd_row_count_is_refused(tmp_path, rows):
    t = filled(tmp_path, 2)
    force_files(t, [groups(t)[0].anchor.changed(row_count=rows)])
    name = groups(de.Table(tmp_path))[0].anchor.name if rows == MAX_FILE_ROWS else "manifest-"
    with pytest.raises(de.CorruptTable, match=name):
        reopen(t).to_arrow()


def test_a_manifest_list_said_to_be_huge_is_refused(tmp_path):
    t, path = filled(tmp_path, 1), tmp_path / "snapshot" / "snapshot-1"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"deltaManifestListSize": 2**60}))
    with pytest.raises(de.CorruptTable, match="manifest-list.*limit"):
        reopen(t).to_arrow()
