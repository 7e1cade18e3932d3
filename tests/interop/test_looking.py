"""`head` and `show`."""

import base64
import io
import re
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import spark_de as de
from tests.support.samples import make, rows
from tests.support.traffic import bytes_read


def picture(width, height, format):
    out = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (height, width, 3), np.uint8)).save(out, format)
    return out.getvalue()


@pytest.fixture
def notebook(monkeypatch):
    """What a notebook is given to show."""
    shown = []
    monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setattr("IPython.display.display", lambda bundle, raw: shown.append(bundle["text/html"]))
    return shown


def test_head_gives_the_first_live_rows_that_pass(path):
    table = make(path, "id int", [(0,), (1,)], [(2,), (3,), (4,)], [(5,), (6,)])
    table.delete("id in (0, 1, 3)")
    assert rows(table.head(3)) == [(2,), (4,), (5,)]
    assert rows(table.head(2, ["_ROW_ID"], "id > 2")) == [(4,), (5,)]
    assert rows(table.head(1, version=1)) == [(0,)]
    assert (len(table.head(0)), len(table.head(99)), table.head(0).schema) == (0, 4, table.schema)
    with pytest.raises(de.InvalidInput, match="`n`"):
        table.head(-1)


def test_only_what_is_shown_is_read(path, capsys):
    table = make(path, "id int, image blob")
    for _ in range(3):
        table.append({"id": range(50), "image": [b"x" * 100_000] * 50})
    for look, images in (
        (lambda: table.head(2), 2),
        (lambda: table.head(1, where="id > 9"), 1),
        (table.show, 0),
    ):
        with bytes_read() as read:
            look()
        assert sum(size for name, size in read.items() if name.endswith(".blob")) // 100_000 == images
        assert len([name for name in read if name.endswith(".parquet")]) == 1


def test_show_prints_a_line_for_each_row(path, capsys):
    columns = (
        "id int, text string, e vector<float, 16>, image blob, tags map<string, array<int>>, at timestamp_ntz"
    )
    table = make(path, columns)
    table.append(
        {
            "id": [7, None],
            "text": ["a\x1b[2J\nb", None],
            "e": [[0.5] * 16, None],
            "image": [b"x" * 1234, None],
        }
    )
    table.update_by_row_id({"_ROW_ID": [0], "tags": [{"k": list(range(9))}]})
    table.show()
    assert [re.split(r"  +", line.strip()) for line in capsys.readouterr().out.splitlines()] == [
        ["id", "text", "e", "image", "tags", "at"],
        [
            "7",
            r"a\x1b[2J\nb",
            "[0.5, 0.5, 0.5, …] 16 values, norm 2",
            "<1,234 bytes>",
            "{k: [0, 1, 2, 3, 4, 5, 6, 7, … 9 in all]}",
            "NULL",
        ],
        ["NULL"] * 6,
    ]


def test_a_notebook_gets_thumbnails_and_text_that_stays_text(path, notebook):
    png = picture(600, 300, "PNG")
    svg = b'<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>'
    video = b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(2_000_000)
    values = [
        ("<script>", png, [picture(20, 40, "JPEG"), None]),
        ("b", svg, []),
        ("c", video, None),
        ("d", png[:500], None),
    ]
    table = make(path, "`<b>` string, image blob, shots array<blob>", values)
    with bytes_read() as read:
        table.show()
    (html,) = notebook
    thumbnails = [
        base64.b64decode(each) for each in re.findall(r'src="data:image/webp;base64,([^"]*)"', html)
    ]
    assert [Image.open(io.BytesIO(each)).size for each in thumbnails] == [(192, 96), (20, 40)]
    assert "600 × 300 png" in html and "mp4, 2,000,024 bytes" in html and "cannot be decoded" in html
    assert not re.search("<script|<b>|<svg|onload", html)
    assert sum(read.values()) < len(png) + 100_000


def test_without_pillow_only_small_images_are_shown(path, notebook, monkeypatch):
    monkeypatch.setattr("spark_de.interop.display.thumbnails.find_spec", lambda name: None)
    small = picture(8, 8, "PNG")
    make(path, "image binary", [(small,), (picture(400, 400, "PNG"),)]).show()
    assert re.findall(r'src="([^"]*)"', notebook[0]) == [
        "data:image/png;base64," + base64.b64encode(small).decode()
    ]
    assert "install Pillow" in notebook[0]
