"""Tables written by pypaimon, if a folder of them lies beside the checkout."""

import datetime
import json
from decimal import Decimal
from pathlib import Path

import pytest

import spark_de as de

FIXTURES = sorted((Path(__file__).parents[3] / "shared" / "fixtures").glob("*/expected.json"))


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else f"{value:f}" if isinstance(value, Decimal) else value


@pytest.mark.parametrize("expected", FIXTURES, ids=lambda path: path.parent.name)
def test_a_fixture_reads_as_recorded(expected):
    table, rows = de.Table(expected.parent / "table", local=True), json.loads(expected.read_text())["rows"]
    columns = ["_ROW_ID", *table.schema.names]
    assert plain(table.to_arrow(columns).to_pylist()) == rows
    assert plain(table.take([rows[-1]["_ROW_ID"]], columns).to_pylist()) == rows[-1:]
