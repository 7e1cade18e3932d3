"""A table is made only in a folder of its own, and takes only its own files with it."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.cli.main import main
from tests.support.tables import create, filled, stored, tuples


def files_in(folder):
    return sorted(each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file())


@pytest.fixture(params=["create", "import", "adopt"])
def make_table(request, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    pq.write_table(pa.table({"id": [1]}), source / "a.parquet")
    return {
        "create": create,
        "import": lambda path: de.import_files(source, path),
        "adopt": lambda path: de.Table.adopt(path, source, local=True),
    }[request.param]


@pytest.mark.parametrize("other", ["notes.txt", "day=1/part-0.parquet", "schema/mine.json", "_day=1/a.csv"])
def test_a_folder_with_other_files_is_refused_and_left_as_it_was(tmp_path, make_table, other):
    folder = tmp_path / "work"
    (folder / other).parent.mkdir(parents=True)
    (folder / other).write_text("mine")
    with pytest.raises(de.InvalidInput, match=f"holds other files, such as {other}"):
        make_table(folder)
    assert files_in(folder) == [other]


@pytest.mark.parametrize(
    ("kind", "metadata"),
    [
        ("Paimon", "schema/schema-0"),
        ("Delta", f"_delta_log/{0:020}.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ],
)
def test_a_folder_inside_another_table_is_refused(tmp_path, make_table, kind, metadata):
    outer = tmp_path / "outer"
    (outer / metadata).parent.mkdir(parents=True)
    (outer / metadata).write_text("{}")
    (tmp_path / "link").symlink_to(outer)
    for path in (outer / "deep/inner", tmp_path / "link/inner"):
        with pytest.raises(de.InvalidInput, match=f"lies in the {kind} table"):
            make_table(path)
    assert files_in(outer) == [metadata]


def test_a_folder_above_a_table_is_refused(tmp_path, make_table):
    inner = filled(tmp_path / "lake/inner", 1)
    with pytest.raises(de.InvalidInput, match="holds other files"):
        make_table(tmp_path / "lake")
    assert tuples(inner, "id") == [(0,)]


def test_a_drop_leaves_the_files_that_others_put_there(tmp_path):
    catalog = de.Catalog(tmp_path / "warehouse")
    catalog.create_database("ml")
    table = catalog.create_table("ml.t", "id int, p string", partition_by=["p"], local=True)
    table.append({"id": [1], "p": ["a"]})
    table.create_branch("b")
    table.create_index("id")
    folder = Path(table.path)
    inner = filled(tmp_path / "inner", 1)
    theirs = {"notes.txt", "p=a/bucket-0/mine.parquet", *(f"inner/{each}" for each in stored(inner))}
    shutil.move(inner.path, folder / "inner")
    for name in ("notes.txt", "p=a/bucket-0/mine.parquet"):
        (folder / name).write_text("mine")
    catalog.drop_table("ml.t")
    assert set(files_in(folder)) == theirs
    assert catalog.tables("ml") == []


def test_the_command_imports_into_no_folder_of_the_users(tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("id\n1\n")
    assert main(["import", str(tmp_path / "rows.csv"), str(tmp_path)]) != 0
    assert "holds other files" in capsys.readouterr().err
    assert files_in(tmp_path) == ["rows.csv"]
