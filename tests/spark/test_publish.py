"""Publishing as Spark's tasks."""

import pytest

from tests.support import mirrors
from tests.support.mirrors import in_order
from tests.support.samples import make


@pytest.mark.filterwarnings("ignore:Delete operation did not match")
@pytest.mark.parametrize("kind", mirrors.KINDS.values(), ids=mirrors.KINDS)
def test_sparks_tasks_write_and_check_a_mirrors_files(spark, path, tmp_path, kind):
    options = {"source.split.target-size": "1 b"}
    table = make(path, "id int, p string", [(1, "a"), (2, "b")], [(3, "a")], spark=spark, options=options)
    mirror = kind(tmp_path)
    assert mirror.publish(table, where="id > 1").rows_written == 2
    mirror.optimize()
    table.compact()
    assert not mirror.publish(table, where="id > 1").committed
    assert in_order(mirror.read()) == [{"id": 2, "p": "b"}, {"id": 3, "p": "a"}]
