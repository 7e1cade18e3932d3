import pytest

from tests.support.adopted_model import DeltaLake, Folder, Run
from tests.support.model import SCALE


@pytest.mark.parametrize("kind", [DeltaLake, Folder])
@pytest.mark.parametrize("seed", range(6 * SCALE))
def test_after_each_sync_the_rows_are_the_sources_with_our_changes(tmp_path, path, seed, kind, as_if_large):
    if seed % 2:
        as_if_large()
    Run(kind(tmp_path / "source"), path, seed).play([None] * 6)
