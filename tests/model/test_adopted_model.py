import pytest

from tests.support.adopted_model import DeltaLake, Folder, OnHub, PyIceberg, Run
from tests.support.model import SCALE
from tests.support.servers.hub import serving_hub


@pytest.mark.parametrize("kind", [DeltaLake, Folder])
@pytest.mark.parametrize("seed", range(6 * SCALE))
def test_after_each_sync_the_rows_are_the_sources_with_our_changes(tmp_path, path, seed, kind, as_if_large):
    if seed % 2:
        as_if_large()
    Run(kind(tmp_path / "source"), path, seed).play([None] * 6)


@pytest.mark.parametrize("seed", range(3 * SCALE))
def test_a_history_that_pyiceberg_has_written(tmp_path, path, seed, as_if_large):
    if seed % 2:
        as_if_large()
    Run(PyIceberg(tmp_path / "source"), path, seed).play([["evolve", "append", "swap_names"], *[None] * 4])


@pytest.mark.parametrize("seed", range(SCALE))
def test_a_history_on_the_hub(tmp_path, path, seed):
    with serving_hub() as hub:
        Run(OnHub(tmp_path / "source", hub), path, seed).play([None] * 3)
