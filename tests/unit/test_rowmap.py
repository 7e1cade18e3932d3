import random
from types import SimpleNamespace

import numpy as np
import pytest

from spark_de.commit.trail import Move, Trail, as_map, write_part
from spark_de.format.metadata import moves
from spark_de.layout.rowmap import ABSENT
from spark_de.storage import Store


def drawn(draw):
    """As a dict, and as runs."""
    blocks = [list(range(start, start + draw.randint(1, 5))) for start in range(0, 60, 5)]
    old = [row for block in draw.sample(blocks, draw.randint(0, 8)) for row in block]
    new = list(range(first := draw.randrange(20), first + len(old)))
    return dict(zip(old, new, strict=True)), moves.runs_of_rows(np.array(old, int), np.array(new, int), {})


def as_dict(row_map):
    return dict(zip(row_map.source_ids().tolist(), row_map.target_ids().tolist(), strict=True))


@pytest.mark.parametrize("seed", range(40))
def test_runs_behave_as_a_dict_of_their_rows(seed):
    draw = random.Random(seed)
    (first, runs), (second, other_runs) = drawn(draw), drawn(draw)
    one = as_map(moves.decode_runs(moves.encode_runs(runs)))
    other = as_map(other_runs)
    rows = range(draw.randrange(30), draw.randrange(30, 70))
    spans = [SimpleNamespace(rows=range(start, start + 3)) for start in range(0, 70, 4)]
    assert one.apply(np.arange(70)).tolist() == [first.get(row, ABSENT) for row in range(70)]
    assert as_dict(one.inverse()) == {new: old for old, new in first.items()}
    assert as_dict(one.within(rows)) == {old: new for old, new in first.items() if old in rows}
    assert as_dict(one.then(other)) == {old: second[new] for old, new in first.items() if new in second}
    assert as_dict(one.then(other.keeping_others())) == {
        old: second.get(new, new) for old, new in first.items()
    }
    assert one.reached(spans) == [each for each in spans if set(each.rows) & set(first.values())]
    store = Store("memory://runs")
    move = Move(store, 1, [*write_part(store, runs[:2]), *write_part(store, runs[2:])], None)
    assert moves.decode_parts(moves.encode_parts(move.parts, "before")) == (move.parts, "before")
    assert move.forward(np.arange(70)).tolist() == [first.get(row, row) for row in range(70)]
    assert move.backward(np.array(list(first.values()), int)).tolist() == list(first)
    _, origins = Trail([move], is_whole=True).leading_to([rows])
    assert all(any(old in span for span in origins) for old, new in first.items() if new in rows)
    into = as_map(move.into(rows)).inverse()
    assert as_dict(into.within(rows)) == {new: old for old, new in first.items() if new in rows}


def test_a_million_rows_that_move_together_take_one_run():
    row_ids = np.arange(10**6)
    changed = {7: row_ids == 5}
    runs = moves.runs_of_rows(row_ids, row_ids + 10**6, changed)
    assert runs["length"].to_pylist() == [5, 1, 10**6 - 6]
    assert moves.are_changed(runs, [7]).tolist() == [False, True, False]
