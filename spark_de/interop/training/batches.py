"""Sharded, shuffled, resumable batches of one snapshot."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format.metadata import adopted
from spark_de.interop.training import shuffles, tensors
from spark_de.interop.training.epochs import Setup, Share, slots_left
from spark_de.layout.splits import Piece
from spark_de.read.blobs import with_bytes
from spark_de.read.scan.rows import Scan
from spark_de.tasks import cpu_count

Shuffle = bool | Literal["full"]
BatchFormat = Literal["arrow", "numpy", "torch"]

_MOST_WINDOW_ROWS = 2**16
_BLOCKS_IN_A_WINDOW = 4
_MOST_LOCAL_THREADS = 4
_REMOTE_THREADS = 8


@dataclass(frozen=True)
class Epoch:
    """What decides the order of the rows, and the runs that have trained on some of them."""

    version: int | str | None
    shuffle: Shuffle
    seed: int
    where: str | None = None
    #: Whether `drop_last` leaves out rows from anywhere. In a position without it, they are each rank's last.
    drops_anywhere: bool = False
    #: These three are known once a run has begun.
    rows: int | None = None
    row_id_digest: str | None = None
    window_rows: int | None = None
    runs: tuple[tuple[Setup, int], ...] = ()

    @classmethod
    def of(
        cls,
        version: int | str | None,
        where: str | None,
        shuffle: Any,
        seed: int,
        resume: Mapping[str, Any] | None,
    ) -> Epoch:
        if isinstance(shuffle, str) and shuffle != "full":
            raise InvalidInput(f'`shuffle` is {shuffle!r}, but it must be False, True or "full".')
        if not _is_count(seed, 0):
            raise InvalidInput(f"`seed` is {seed!r}, but it must be a whole number, 0 or more.")
        given = cls(
            version, "full" if shuffle == "full" else bool(shuffle), int(seed), where, drops_anywhere=True
        )
        if resume is None:
            return given
        try:
            runs = tuple((Setup(*setup), done) for *setup, done in resume["runs"])
            saved = cls(**{**resume, "runs": runs})
        except (KeyError, TypeError, ValueError):
            raise InvalidInput("`resume` must be what a dataset's position() gave.") from None
        for name in ("shuffle", "seed", *(() if isinstance(version, str) else ("version",))):
            if getattr(given, name) and getattr(given, name) != getattr(saved, name):
                raise InvalidInput(
                    f"`resume` is of an epoch whose `{name}` was {getattr(saved, name)!r}. Leave it out."
                )
        version = version if isinstance(version, str) else saved.version
        return replace(saved, version=version, where=saved.where if where is None else where)


class Dataset:
    """A deterministic sequence of training batches, as returned by `Table.to_dataset`.

    It supports `len`, indexing, iteration, pickling and the Arrow C stream protocol, so you can pass it to
    `torch.utils.data.DataLoader(data, batch_size=None)`. Batch `i` depends only on the arguments of
    `to_dataset`.

    Attributes:
        version: The snapshot that is read. Pass it as `version` to read the same rows again.
        schema: The Arrow schema of the batches.

    Examples:
        >>> data = t.to_dataset(["id"], batch_size=3)
        >>> len(data), data[1].to_pydict()
        (2, {'id': [4]})
    """

    def __init__(
        self,
        scan: Scan,
        pieces: list[Piece],
        epoch: Epoch,
        *,
        batch_size: int,
        batch_format: BatchFormat,
        shard: tuple[int, int],
        start: int,
        drop_last: bool,
        workers: int,
    ) -> None:
        _check_numbers(batch_size, workers, start, shard)
        if start and epoch.runs:
            raise InvalidInput("`resume` says where to start already. Leave `start` out.")
        tensors.check_format(batch_format)
        rank, shards = map(int, shard)
        self.version = epoch.version
        self.schema = scan.arrow_schema
        self._batch_format = batch_format
        self._workers = workers
        self._loaded = [] if scan.descriptors else [f.name for f in scan.fields if f.type.has_blobs]
        is_full = epoch.shuffle == "full"
        row_bytes = shuffles.row_bytes(scan, pieces)
        # A window's samples are neighbours in their shards, while those of a shuffled batch would take a request each.
        has_bytes = (
            bool(self._loaded) and not is_full and adopted.source_format(scan.schema) == adopted.SHARDS
        )
        if has_bytes:
            row_bytes += shuffles.blob_bytes(scan, pieces)
            self._loaded = []
        fitting = max(shuffles.WINDOW_BYTES // row_bytes, 1)
        window_rows = epoch.window_rows or min(fitting, _MOST_WINDOW_ROWS)
        batch_rows = min(scan.batch_rows, max(fitting // _BLOCKS_IN_A_WINDOW, 1))
        self._scan = replace(
            scan, where=None, descriptors=not has_bytes, threads=False, batch_rows=batch_rows
        )
        block_rows = _MOST_WINDOW_ROWS if is_full else max(window_rows // _BLOCKS_IN_A_WINDOW, 1)
        blocks = [block for piece in pieces for block in shuffles.blocks_of(scan, piece, block_rows)]
        rows = sum(block.size for block in blocks)
        digest = shuffles.row_id_digest(blocks)
        if epoch.rows not in (None, rows) or epoch.row_id_digest not in (None, digest):
            raise InvalidInput(
                f"`resume` is of an epoch of {epoch.rows:,} rows, but these {rows:,} are other rows. Give the same "
                "`where`, on the same table."
            )
        setup = Setup(
            shards=shards,
            batch_size=int(batch_size),
            drop_last=bool(drop_last),
            workers=1 if is_full else int(workers),
            turn_batches=max(window_rows // int(batch_size), 1),
        )
        runs = epoch.runs
        if runs and runs[-1][0] == setup:  # the very run goes on
            start = runs[-1][1]
            runs = runs[:-1]
        self._start = int(start)
        self._epoch = replace(epoch, rows=rows, row_id_digest=digest, window_rows=window_rows, runs=runs)
        self._share = Share(slots_left(rows, runs), setup, rank)
        self._shuffle: shuffles.BlockShuffle | shuffles.FullShuffle
        if is_full:
            self._shuffle = shuffles.FullShuffle(self._scan, blocks, epoch.seed, fitting)
        else:
            seed = epoch.seed if epoch.shuffle else None
            first = runs[0][0] if runs else setup
            self._shuffle = shuffles.BlockShuffle(self._scan, blocks, seed, first, epoch.drops_anywhere)

    def __len__(self) -> int:
        return max(self._share.batches - self._start, 0)

    def __getitem__(self, index: int) -> Any:
        return tensors.formatted(self._batch(index), self._batch_format)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = map(self._batch, range(len(self)))
        return pa.RecordBatchReader.from_batches(self.schema, batches).__arrow_c_stream__(requested_schema)

    def position(self, batches: int) -> dict[str, Any]:
        """Record the progress of an epoch, to resume it with any number of ranks and any batch size.

        Args:
            batches: The number of batches that every rank has trained on.

        Returns:
            A JSON-serializable value to pass to `Table.to_dataset` as `resume`.

        Examples:
            >>> saved = t.to_dataset(["id"], batch_size=3).position(1)
            >>> [batch.to_pydict() for batch in t.to_dataset(["id"], resume=saved)]
            [{'id': [4]}]
        """
        if not _is_count(batches, 0):
            raise InvalidInput(f"`batches` is {batches!r}, but it must be a whole number, 0 or more.")
        runs = (*self._epoch.runs, (self._share.setup, self._start + int(batches)))
        return vars(self._epoch) | {"runs": [[*setup, done] for setup, done in runs]}

    def _batch(self, index: int) -> pa.RecordBatch:
        number = range(self._start, self._share.batches)[index]
        loaders = _loader_workers()
        if isinstance(self._shuffle, shuffles.FullShuffle):
            step = loaders or self._workers
            expected = range(self._start + (number - self._start) % step, self._share.batches, step)
            table = self._shuffle.rows(self._share, number, expected)
        else:
            table = self._shuffle.rows(self._share, number)
        try:  # a copy, so that pickling a batch does not take its window along
            rows = pa.concat_batches(table.to_batches())
        except pa.ArrowInvalid as error:
            raise InvalidInput(
                "A column of one batch holds more than 2 GB. Use a smaller `batch_size`."
            ) from error
        store = self._scan.store
        threads = _REMOTE_THREADS
        if store.is_local:
            threads = 1 if loaders else min(cpu_count(), _MOST_LOCAL_THREADS)
        (whole,) = with_bytes(store, self._scan.schema, rows, self._loaded, most_bytes=None, threads=threads)
        return whole


def _loader_workers() -> int | None:
    """How many workers the PyTorch loader has of which this process is one."""
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    return int(worker.num_workers) if worker else None


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _check_numbers(batch_size: int, workers: int, start: int, shard: tuple[int, int]) -> None:
    is_pair = (
        isinstance(shard, tuple | list) and len(shard) == 2 and all(_is_count(each, 0) for each in shard)
    )
    are_counts = _is_count(batch_size, 1) and _is_count(workers, 1) and _is_count(start, 0)
    if not (are_counts and is_pair and shard[0] < shard[1]):
        raise InvalidInput(
            "`batch_size` and `workers` must be 1 or more, `start` 0 or more, and `shard` a pair (i, n) with "
            "0 <= i < n."
        )
