"""The benchmark's tables, as plain Parquet files that every system loads."""

from __future__ import annotations

import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

PARTITIONS = 20


@dataclass(frozen=True)
class Data:
    """Every write sets `score` to whole numbers, so that its sum is exact and known beforehand."""

    name: str
    folder: str
    keys: list[str]
    a: str
    b: str
    partition: str | None
    others: list[str]  # numeric columns for more updates
    rows: int
    sum_a: int
    sum_b: int
    sparse_gain: int  # what merging the 1% source adds to the sum

    @property
    def files(self) -> str:
        return f"{self.folder}/rows"

    def source(self, share: str) -> str:
        """Keys and new scores in random order: `all` sets score to b, and `sparse` to b + a for 1% of the rows."""
        return f"{self.folder}/{share}.parquet"

    @staticmethod
    def load(folder: str) -> Data:
        return Data(**json.loads(Path(folder, "data.json").read_text()))


def prepare(name: str, root: Path) -> Data:
    folder = root / name
    if not (folder / "data.json").exists():
        (folder / "rows").mkdir(parents=True, exist_ok=True)
        if name == "lineitem":
            _lineitem(folder / "rows")
            shape = (["l_orderkey", "l_linenumber"], "l_partkey", "l_suppkey", None, [])
        elif name == "long":
            _long(folder / "rows")
            shape = (["id"], "c0", "c1", None, [])
        else:
            _wide(folder / "rows", 1_000_000 if name == "wide" else 100_000)
            shape = (["id"], "c0", "c1", "part", [f"c{n}" for n in range(4, 40, 4)])
        (folder / "data.json").write_text(json.dumps(asdict(_describe(name, folder, *shape))))
    return Data.load(str(folder))


def _describe(
    name: str, folder: Path, keys: list[str], a: str, b: str, partition: str | None, others: list[str]
) -> Data:
    table = pq.read_table(folder / "rows", columns=[*keys, a, b])
    table = table.take(np.random.default_rng(1).permutation(len(table)))
    first = table[a].to_numpy()
    second = table[b].to_numpy()
    few = len(table) // 100
    for share, scores in (("all", second), ("sparse", (first + second)[:few])):
        source = table.select(keys).slice(0, len(scores)).append_column("score", [scores.astype(float)])
        pq.write_table(source, folder / f"{share}.parquet", row_group_size=2**18)
    sums = int(first.sum()), int(second.sum()), int(first[:few].sum())
    return Data(name, str(folder), keys, a, b, partition, others, len(table), *sums)


def _lineitem(folder: Path) -> None:
    tool = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([tool, "parquet", "-s", "1", "--tables", "lineitem", "--output-dir", folder], check=True)
    (whole,) = folder.glob("*.parquet")
    table = pq.read_table(whole)
    table = table.cast(
        pa.schema((f.name, pa.string() if f.type == pa.string_view() else f.type) for f in table.schema)
    )
    whole.unlink()
    step = -(-len(table) // 8)
    for number in range(8):
        pq.write_table(table.slice(number * step, step), folder / f"{number:02}.parquet")


def scalars(random: np.random.Generator, count: int, columns: int = 100) -> dict[str, Any]:
    """The columns c0, c1 and so on, of four kinds."""
    words = pa.array([f"word{n}" for n in range(20)])
    kinds = (
        lambda: random.integers(0, 10**6, count),
        lambda: random.integers(0, 1000, count, np.int32),
        lambda: random.random(count),
        lambda: words.take(random.integers(0, 20, count)),
    )
    return {f"c{n}": kinds[n % 4]() for n in range(columns)}


def _wide(folder: Path, rows: int) -> None:
    """100 scalar columns of four kinds, a text and a 384-float embedding, one file to a partition."""
    random = np.random.default_rng(0)
    count = rows // PARTITIONS
    words = np.array([f"word{n}" for n in range(5000)])
    for part in range(PARTITIONS):
        columns = {"id": np.arange(part * count, (part + 1) * count), "part": np.full(count, part, np.int32)}
        columns |= scalars(random, count)
        columns["text"] = [" ".join(row) for row in words[random.integers(0, 5000, (count, 20))].tolist()]
        values = random.standard_normal(count * 384, np.float32)
        columns["embedding"] = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * 384, values)
        pq.write_table(
            pa.table(columns), folder / f"{part:02}.parquet", row_group_size=25_000, use_dictionary=False
        )


def _long(folder: Path) -> None:
    """The key and four scalar columns of `wide`, in files of the same length, but 100 times as many."""
    random = np.random.default_rng(0)
    count = 1_000_000 // PARTITIONS
    for number in range(100 * PARTITIONS):
        columns = {"id": np.arange(number * count, (number + 1) * count), **scalars(random, count, 4)}
        pq.write_table(pa.table(columns), folder / f"{number:04}.parquet", use_dictionary=False)
