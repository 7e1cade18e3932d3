from html.parser import HTMLParser
from xml.etree import ElementTree

import pyarrow as pa

import spark_de as de
from tests.support.tables import filled, filled_media


def tips(svg):
    return [each.text for each in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}title")]


def test_the_picture_names_providers_and_marks_deleted_and_stale_rows(path):
    table = filled(path, 3, 3, schema="id bigint, v bigint")
    table.define_column("twice", "v * 2")
    table.refresh_columns()
    table.update({"v": "-1"}, where="id = 4")
    table.delete("id = 0")
    table.add_column("empty", "int")
    assert tips(table.layout_svg()) == [
        "id, rows [0, 3): file of id, v, snapshot 1",
        "id, rows [3, 6): file of id, v, snapshot 2",
        "v, rows [0, 3): file of id, v, snapshot 1",
        "v, rows [3, 6): file of v, snapshot 4",
        "twice, rows [0, 3): file of twice, snapshot 3",
        "twice, rows [3, 6): file of twice, snapshot 3, stale",
        "empty, rows [0, 3): not written",
        "empty, rows [3, 6): not written",
        "1 of 3 rows deleted",
        "0 of 3 rows deleted",
    ]
    assert "has stale rows" in table._repr_html_() and "has stale rows" not in table.layout_svg(stale=False)
    assert len(tips(table.layout_svg(version=1))) == 2


def test_blob_and_vector_files_are_providers_of_their_own(path):
    found = tips(filled_media(path, 3).layout_svg())
    assert [tip.split("file of ")[1] for tip in found[2:]] == ["image, snapshot 1", "emb, snapshot 1"]


def test_a_wide_table_of_many_groups_is_folded_without_losing_a_change(path):
    data = pa.table({"p": range(200), **{f"c{number}": range(200) for number in range(100)}})
    table = de.Table.create(path, data.schema, partition_by="p", local=True)
    table.append(data)
    table.update({"c50": "0"}, where="p = 77")
    found = tips(table.layout_svg())
    assert {tip.split(", rows")[0] for tip in found} == {"p … c49 (51)", "c50", "c51 … c99 (49)"}
    assert len(found) == 3 * 60 and sum("mostly" in tip for tip in found) == 1


def test_names_and_comments_stay_text(tmp_path):
    name = "<i a='\">&\x01"
    table = de.Table.create(tmp_path / "<u>", pa.schema([(name, pa.int64())]), comment="<s>", local=True)
    table.append({name: [1]})
    table.add_column("c", "struct<`<q>`: int>", comment="</table><script>")
    table.update_by_row_id({"_ROW_ID": [0], name: [2]})
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(table._repr_html_())
    assert not tags & {"i", "u", "s", "q", "script"}
    assert {"<i a='\">&\\x01", "</table><script>"} <= set(texts)
    assert tips(table.layout_svg())[0].startswith("<i a='\">&\\x01, rows")


def test_an_absent_or_empty_table_says_so(path):
    assert "no table" in de.Table(path)._repr_html_().lower().replace("paimon ", "")
    assert "has no rows" in de.Table.create(path, "id int", local=True)._repr_html_()
