"""Each private name of another package that `spark_de.internals` relies on."""

import ast
import io
import pickle
from pathlib import Path

import fastavro
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.internals import arrow, avro, databricks, ftindex, iceberg
from spark_de.internals import spark as pyspark_internals
from tests.support.mirrors import iceberg_catalog


def parquet_bytes():
    out = io.BytesIO()
    pq.write_table(pa.table({"a.b": [1, 2], "a": [{"b": 3}, {"b": 4}]}), out)
    return pa.BufferReader(out.getvalue())


def test_pyarrow_parquet_reader():
    reader = arrow.open_parquet(parquet_bytes(), buffer_size=64, page_checksum_verification=True)
    assert reader.column_paths == [["a.b"], ["a", "b"]]
    assert (reader.metadata.num_rows, reader.schema_arrow.names) == (2, ["a.b", "a"])
    assert [batch.to_pydict() for batch in reader.iter_batches(10, [0], [0], False)] == [{"a.b": [1, 2]}]


def test_pyarrow_reader_of_a_parquet_file():
    (batch,) = arrow.leaf_batches(pq.ParquetFile(parquet_bytes()), 1)
    assert batch.to_pydict() == {"a": [{"b": 3}, {"b": 4}]}


def test_pyarrow_pickled_expression():
    tree = arrow.expression_tree((pc.field("x") > 1) & pc.field("s", "m").is_valid())
    greater, valid = tree.args
    assert (tree.kind, greater.kind, valid.kind) == ("and_kleene", "greater", "is_valid")
    assert (greater.args[0], valid.args[0]) == (arrow.Node("column", "x"), arrow.Node("member", "s"))
    assert greater.args[1].value.to_pylist() == [1]


def test_fastavro_block_bytes():
    out = io.BytesIO()
    fastavro.writer(out, "long", [1, -1], codec="deflate")
    (block,) = fastavro.block_reader(io.BytesIO(out.getvalue()))
    assert avro.encoded_rows(block).getvalue() == b"\2\1"
    assert (block.num_records, list(block), avro.encoded_rows(block).tell()) == (2, [1, -1], 2)


def test_databricks_client_cfg(monkeypatch):
    from databricks.sdk.core import ApiClient, Config

    monkeypatch.setattr(Config, "_resolve_host_metadata", lambda self: None, raising=False)
    config = Config(host="http://127.0.0.1:9", token="dummy", auth_type="pat")
    config.workspace_id = "7"
    assert databricks.workspace_id(ApiClient(config)) == "7"


@pytest.mark.parametrize("name", ["FullTextIndexReader", "FullTextIndexWriter"])
def test_ftindex_ptr(name):
    import paimon_ftindex

    native = getattr(paimon_ftindex, name)
    assert "_ptr" in native.close.__code__.co_names
    assert ftindex.safe_to_collect(native)._ptr is None


def test_pyspark_arrow_schemas():
    schema = pa.schema({"local": pa.timestamp("us"), "instant": pa.timestamp("us", "UTC")})
    sparks = pyspark_internals.from_arrow_schema(schema)
    assert sparks.simpleString() == "struct<local:timestamp_ntz,instant:timestamp>"
    assert pyspark_internals.to_arrow_schema(sparks) == schema


def test_pyspark_local_data_to_arrow_conversion():
    schema = pyspark_internals.from_arrow_schema(pa.schema({"id": pa.int64()}))
    assert pyspark_internals.rows_to_arrow([(1,), (None,)], schema).to_pydict() == {"id": [1, None]}


def test_pyspark_cloudpickle():
    out = io.BytesIO()
    pyspark_internals.cloudpickle().Pickler(out).dump(lambda: 7)
    assert pickle.loads(out.getvalue())() == 7


def test_pyspark_udf_eval_type_and_func():
    from pyspark.sql.functions import pandas_udf, udf
    from pyspark.sql.types import LongType

    def double(values: pd.Series) -> pd.Series:
        return values * 2

    vectorized = pandas_udf(double, LongType())
    assert pyspark_internals.is_udf(vectorized)
    assert pyspark_internals.udf_body(vectorized) is double
    assert pyspark_internals.udf_kind(vectorized) == (True, False)
    assert pyspark_internals.udf_kind(udf(abs, LongType(), useArrow=False)) is None


def test_pyspark_error_class_and_message():
    from pyspark.errors import AnalysisException

    made = pyspark_internals.error_of_both(de.NotFound, AnalysisException, "gone", "PATH_NOT_FOUND")
    error = pickle.loads(pickle.dumps(made))
    assert isinstance(error, de.NotFound)
    assert isinstance(error, AnalysisException)
    assert (str(error), error.getCondition()) == ("gone", "PATH_NOT_FOUND")


def test_pyspark_jdf_plans(spark):
    frame = spark.range(3).alias("mine")
    assert not pyspark_internals.is_remote(frame)
    assert "SubqueryAlias mine" in pyspark_internals.analysed_plan(frame)
    assert "Range (0, 3" in pyspark_internals.executed_plan(frame)


def test_pyspark_connect_explain_string():
    from pyspark.sql.connect.dataframe import DataFrame

    assert DataFrame.__module__.startswith("pyspark.sql.connect")
    assert "extended" in DataFrame._explain_string.__code__.co_varnames


def test_pyspark_jconf(spark):
    assert "spark.sql.session.timeZone" in pyspark_internals.setting_names(spark)


def test_no_other_module_uses_these_names():
    private = {"_jdf", "_jconf", "_explain_string", "_errorClass", "_cfg", "evalType", "ParquetReader"}
    root = Path(de.__file__).parent
    for file in set(root.rglob("*.py")) - set(root.glob("internals/*.py")):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        assert not private & {node.attr for node in nodes if isinstance(node, ast.Attribute)}, file


def test_pyiceberg_file_io_of_a_staged_table(tmp_path):
    catalog = iceberg_catalog(tmp_path)
    catalog.create_namespace("ml")
    transaction = catalog.create_table_transaction(
        "ml.t", pa.schema({"id": pa.int32()}), location=str(tmp_path)
    )
    assert not iceberg.staged_io(transaction).new_input(str(tmp_path / "nothing")).exists()
