import pytest

from tests.support.model import SCALE, Run


@pytest.mark.parametrize("seed", range(12 * SCALE))
def test_every_snapshot_equals_the_model(path, seed):
    Run(path, seed).play(steps=30)
