import pytest

from spark_de.format.metadata import avro
from spark_de.format.metadata.avro_encode import write_rows

DEFINITION = avro.record("row", file="string", first_row_id=avro.maybe("long"))
ROWS = [{"file": f"file-{number}", "first_row_id": number} for number in range(3)]


@pytest.mark.parametrize("bit", [1, 2, 4, 64])
def test_no_flipped_bit_gives_other_rows(bit):
    good = write_rows(DEFINITION, ROWS)
    assert list(avro.read(good)[1]) == ROWS
    for at in range(len(good)):
        try:
            rows = list(avro.read(good[:at] + bytes([good[at] ^ bit]) + good[at + 1 :])[1])
        except Exception:  # the caller reports any of them as CorruptTable
            continue
        assert rows == ROWS, at
