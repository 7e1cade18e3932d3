"""What is too large for the driver is matched in Spark's shuffles."""

import os
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.exchange import Stage
from spark_de.spark.runner.spark_runner import SparkRunner
from spark_de.tasks import LocalRunner
from tests.support.samples import rows
from tests.support.tables import assert_sound


@pytest.mark.parametrize("on_spark", [True, False])
def test_each_step_gets_its_messages_whole_and_in_the_order_of_their_senders(spark, on_spark, as_if_large):
    as_if_large()
    large = os.urandom(200_000)

    def send(number):
        yield from ((receiver, (number, turn)) for turn in range(2) for receiver in (0, 3, 4))
        yield 1, large

    def relay(number, messages):
        yield 2 * (number % 2), (number, messages)

    stages = [
        Stage([partial(send, number) for number in range(3)], tasks=2),
        Stage([partial(relay, number) for number in range(5)], tasks=3),
        Stage([dict] * 3, tasks=2),
    ]
    pairs = [(number, turn) for number in range(3) for turn in range(2)]
    found = (SparkRunner(spark) if on_spark else LocalRunner()).exchange(stages)
    assert found == [{0: pairs, 2: [], 4: pairs}, {}, {1: [large] * 3, 3: pairs}]


def test_a_nightly_job_over_a_shuffled_source(spark, tmp_path, path, as_if_large, monkeypatch):
    as_if_large()
    monkeypatch.setattr("spark_de.backfill.memo._STRETCH_ROWS", 2**16)  # as on the workers
    exchanges = []
    exchange = SparkRunner.exchange
    monkeypatch.setattr(SparkRunner, "exchange", lambda *given: exchanges.append(1) or exchange(*given))
    source = tmp_path / "source"

    def write(ids, texts):
        shutil.rmtree(source, ignore_errors=True)
        source.mkdir()
        for part in np.array_split(ids, 6):
            table = pa.table({"id": part, "text": [texts[each] for each in part]})
            pq.write_table(table, source / f"{os.urandom(4).hex()}.parquet")

    def length(batch):
        return [len(text) for text in batch["text"].to_pylist()]

    def on_spark(result):
        assert exchanges
        exchanges.clear()
        return result

    texts = {number: "x" * (number % 5) for number in range(60)}
    write(np.arange(60), texts)
    table = on_spark(de.Table.adopt(path, source, key="id", spark=spark))
    table.define_column("n", length, inputs=["text"], dtype="int", version="1")
    on_spark(table.refresh_columns({"n": length}, distinct=True))
    table.delete("id = 7")
    texts[3] = "changed"
    write(np.random.default_rng(0).permutation(60), texts)
    synced = on_spark(table.sync())
    assert (synced.rows_inserted, synced.rows_updated, synced.rows_deleted) == (0, 1, 0)
    assert on_spark(table.stale_columns()) == {"n": de.Staleness(changed_rows=1)}
    assert on_spark(table.refresh_columns({"n": length})).rows_updated == 1
    expired = on_spark(table.expire_snapshots(retain_min=1, retain_max=1))
    assert any("keys-" in each for each in expired.paths)
    orphan = "bucket-0/data-00000000-0000-4000-8000-000000000000-0.parquet"
    (tmp_path / "table" / orphan).touch()
    assert on_spark(table.remove_orphan_files(older_than="0 s")).paths == (orphan,)
    assert sorted(rows(table)) == [(key, text, len(text)) for key, text in texts.items() if key != 7]
    assert_sound(table)
