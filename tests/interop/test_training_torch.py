import json
from pathlib import Path

from tests.support.pytorch import run_with_torch
from tests.support.samples import make

SCRIPT = Path(__file__).parents[1] / "support" / "train_with_torch.py"


def test_pytorchs_loader_gets_tensors_and_an_epoch_resumes_on_more_ranks(path):
    rows = [(n, [n, -n], b"%d" % n) for n in range(500)]
    table = make(path, "id long, embedding vector<float, 2>, image blob", rows[:200], rows[200:])
    seen = json.loads(run_with_torch(SCRIPT, path))
    assert sorted(id for rank in seen["before"] + seen["after"] for id in rank) == list(range(500))
    alone = table.to_dataset(batch_size=80, shuffle="full", seed=3, shard=(1, 2))
    assert seen["before"][1] == alone[0]["id"].to_pylist()
