"""Declared columns and child tables, when a column that they are made of is renamed or widened."""

import json

import pytest

import spark_de as de
from tests.support.tables import create, tuples

CALLS = []


def title(row):
    CALLS.append(row["m"])
    return row["m"].get("title")


def titles(row):
    return [{"t": title(row)}]


def swap(table):
    table.rename_column("m.title", "former")
    table.rename_column("m.draft", "title")


def declare(table, how):
    if how == "sql":
        table.define_column("t", "m.title")
    else:
        table.define_column("t", title, inputs=["m"], dtype="string", batch_format="row", version="1")


def child_of(table, path, keep="id"):
    return table.define_child(path, titles, inputs=["m"], schema="t string", keep=[keep], version="1")


@pytest.fixture
def docs(tmp_path):
    CALLS.clear()
    table = create(tmp_path / "docs", "id INT, m STRUCT<title: STRING, draft: STRING>")
    table.append({"id": [1], "m": [{"title": "old", "draft": "new"}]})
    return table


@pytest.mark.parametrize("how", ["sql", "function"])
def test_a_renamed_struct_field_never_mixes_two_meanings_in_a_column(docs, how):
    functions = [] if how == "sql" else [title]
    declare(docs, how)
    docs.refresh(functions)
    swap(docs)
    docs.append({"id": [2], "m": [{"former": "old", "title": "new"}]})
    with pytest.raises(de.InvalidInput, match=r"`t` of .*`title` is now called `former`"):
        docs.refresh(functions)
    declare(docs, how)
    assert docs.stale_columns()["t"].outdated_rows == 1
    docs.refresh(functions)
    assert sorted(tuples(docs, "id", "t")) == [(1, "new"), (2, "new")]
    declare(docs, how)
    assert docs.stale_columns() == {}


def test_accept_keeps_the_values_past_a_renamed_struct_field(docs):
    declare(docs, "function")
    docs.refresh([title])
    docs.rename_column("m.draft", "sketch")
    declare(docs, "function")
    docs.accept("t")
    assert docs.refresh([title]).calls == 0


def test_a_refresh_notes_the_struct_fields_that_a_definition_lacks(docs):
    declare(docs, "function")
    docs.refresh([title])
    ((key, text),) = ((key, text) for key, text in docs.options.items() if key.startswith("spark-de.derived"))
    docs.set_options({key: json.dumps({k: v for k, v in json.loads(text).items() if k != "members"})})
    assert docs.refresh([title]).calls == 0
    docs.add_column("m.later", "string")
    docs.refresh([title])
    declare(docs, "function")
    assert docs.stale_columns() == {}
    docs.rename_column("m.later", "latest")
    with pytest.raises(de.InvalidInput, match="`later` is now called `latest`"):
        docs.refresh([title])


def test_a_renamed_struct_field_never_mixes_two_meanings_in_a_child(docs, tmp_path):
    child = child_of(docs, tmp_path / "child")
    child.refresh([titles])
    swap(docs)
    docs.append({"id": [2], "m": [{"former": "old", "title": "new"}]})
    with pytest.raises(de.InvalidInput, match="`title` is now called `former`"):
        child.refresh([titles])
    child_of(docs, tmp_path / "child").refresh([titles])
    assert sorted(tuples(child, "id", "t")) == [(1, "new"), (2, "new")]


def test_a_child_that_is_defined_again_keeps_its_columns_past_renames(docs, tmp_path):
    child = child_of(docs, tmp_path / "child")
    child.refresh([titles])
    child.with_column("note", "'by hand'")
    docs.rename_column("id", "doc_id")
    child.rename_column("t", "heading")
    assert child_of(docs, tmp_path / "child", keep="doc_id").refresh([titles]).calls == 0
    assert child.to_arrow().to_pylist() == [{"id": 1, "heading": "old", "note": "by hand"}]
    docs.add_column("id", "int")
    with pytest.raises(de.InvalidInput, match="Two columns would be `id`"):
        docs.define_child(child.path, titles, inputs=["m"], schema="t string", keep=["doc_id", "id"])


@pytest.mark.parametrize("is_defined_again", [False, True])
def test_a_child_follows_a_widened_key(docs, tmp_path, is_defined_again):
    child = child_of(docs, tmp_path / "child")
    child.refresh([titles])
    child.with_column("note", "'by hand'")
    docs.alter_column("id", dtype="bigint")
    docs.append({"id": [2**40], "m": [{"title": "large"}]})
    if is_defined_again:
        child_of(docs, tmp_path / "child")
    assert child.refresh([titles]).calls == 2
    assert sorted(tuples(child, "id", "t", "note")) == [(1, "old", "by hand"), (2**40, "large", None)]
    with pytest.raises(de.InvalidInput, match="Alter or drop that column"):
        docs.define_child(child.path, titles, inputs=["m"], schema="t int", keep=["id"])


def route(row):
    return f"{row['src']} to {row['dst']}"


def legs(row):
    return [{"leg": route(row)}]


def test_columns_that_swap_names_go_by_their_new_ones_once_they_are_declared_again(tmp_path):
    table = create(tmp_path / "trips", "src STRING, dst STRING")
    table.append({"src": ["A"], "dst": ["B"]})

    def night():
        names = table.schema.names[:2]
        table.define_column("route", route, inputs=names, dtype="string", batch_format="row", version="1")
        table.refresh([route])
        child = table.define_child(
            tmp_path / "legs", legs, inputs=names, keep=names, schema="leg string", version="1"
        )
        child.refresh([route, legs])
        return tuples(table, "route") + tuples(child, "src", "dst", "leg")

    assert night() == [("A to B",), ("A", "B", "A to B")]
    for old, new in (("src", "other"), ("dst", "src"), ("other", "dst")):
        table.rename_column(old, new)
    assert night() == [("B to A",), ("B", "A", "B to A")]
