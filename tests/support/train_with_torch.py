"""Two ranks train on part of an epoch through PyTorch's loader, and three finish it. Prints what they saw."""

import json
import sys

import torch
from torch.utils.data import DataLoader

import spark_de as de


def train(data, steps=None, **loading):
    seen = []
    for step, batch in enumerate(DataLoader(data, batch_size=None, **loading)):
        if step == steps:
            break
        assert batch["id"].dtype == torch.int64 and batch["embedding"].dtype == torch.float32
        assert torch.equal(batch["embedding"], torch.stack([batch["id"], -batch["id"]], dim=1).float())
        assert batch["image"] == [b"%d" % each for each in batch["id"].tolist()]
        seen += batch["id"].tolist()
    return seen


if __name__ == "__main__":
    table = de.Table(sys.argv[1], local=True)
    settings = {"batch_size": 16, "batch_format": "torch"}
    first = [table.to_dataset(shuffle="full", seed=3, shard=(rank, 2), **settings) for rank in range(2)]
    before = [train(data, 5, num_workers=2) for data in first]
    position = json.loads(json.dumps(first[0].position(5)))
    rest = [table.to_dataset(resume=position, shard=(rank, 3), **settings) for rank in range(3)]
    after = [
        train(rest[0]),
        train(rest[1], num_workers=2),
        train(rest[2], num_workers=1, multiprocessing_context="spawn"),
    ]
    print(json.dumps({"before": before, "after": after}))
