import pytest

from tests.support.model import SCALE, Run


@pytest.mark.parametrize("seed", range(12 * SCALE))
def test_every_snapshot_equals_the_model(path, seed, monkeypatch, as_if_large):
    if seed % 3 == 2:
        as_if_large()
    if seed % 2:
        monkeypatch.setattr("spark_de.write.chunk_source._WORTH_COPYING", 0)
    Run(path, seed).play(steps=30)
