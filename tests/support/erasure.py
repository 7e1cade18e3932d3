"""A table with a marker in every kind of place, and a search for it that decodes each file."""

import io
from contextlib import suppress
from datetime import date
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow.parquet as pq
import pytest

from spark_de.format.metadata.avro import zstd
from tests.support.samples import make

MARKER = "aa@erase.me"  # the least of the addresses, and short enough to be whole in statistics
_ZSTANDARD = b"\x28\xb5\x2f\xfd"
COLUMNS = "id int, email string, about struct<note: string, n: int>, photo blob, score int, label string"
REQUIRED = (
    "id int not null, email string not null, about struct<note: string not null, n: int> not null, "
    "aliases array<string> not null, amount decimal(30, 2) not null, born date not null, active boolean not null, "
    "photo blob not null, e vector<float, 2> not null"
)


def person(number, email=None):
    email = email or f"p{number}@keep.org"
    return number, email, {"note": f"of {email}", "n": number}, f"photo of {email}".encode(), None, None


def required(number, email=None):
    """A row of `REQUIRED`."""
    _, email, about, photo, *_ = person(number, email)
    amount = Decimal(number) + Decimal("0.5")
    return number, email, about, [email], amount, date(2000, 1, number + 1), True, photo, [1000.5 + number, 1]


def planted(path, options=None):
    """Two groups of three rows. The row with the id 1 has the marker, and scoring it and the id 2 has failed."""
    table = make(
        path, COLUMNS, [person(0), person(1, MARKER), person(2)], map(person, (3, 4, 5)), options=options
    )

    def score(row):
        if row["id"] in (1, 2):
            raise ValueError(f"cannot score {row['email']}")
        return row["id"]

    def label(batch):
        if batch["id"][0].as_py() >= 5:
            raise RuntimeError("out of credit")
        return [f"like {MARKER}"] if batch["id"][0].as_py() == 3 else batch["email"]

    table.create_index("email")
    with pytest.warns(UserWarning, match="failed on 2"):
        table.backfill("score", score, inputs=["id", "email"], batch_format="row", on_error="null")
    with pytest.raises(Exception, match="out of credit"):
        table.backfill("label", label, inputs=["id", "email"], batch_size=1, checkpoint=True)
    return table


def holders(folder, marker=MARKER):
    """The paths under a folder that have the marker in their name or, once decoded, in their content."""
    wanted = marker.encode()
    paths = sorted(Path(folder).rglob("*"))
    found = [each for each in paths if marker in each.name or (each.is_file() and wanted in decoded(each))]
    return [each.relative_to(folder).as_posix() for each in found]


def decoded(path):
    data = path.read_bytes()
    if data.startswith(b"PAR1") and data[4:].endswith(b"PAR1"):
        return data + repr(pq.read_table(io.BytesIO(data)).to_pylist()).encode()
    if data.startswith(b"Obj\x01"):
        return b"".join(block.bytes_.getvalue() for block in fastavro.block_reader(io.BytesIO(data)))
    return data + _zstandard_frames(data)


def _zstandard_frames(data):
    """Sidecars and index files compress their blocks."""
    frames = []
    for part in data.split(_ZSTANDARD)[1:]:
        with suppress(zstd.ZstdError):
            frames.append(zstd.ZstdDecompressor().decompress(_ZSTANDARD + part))
    return b"".join(frames)
