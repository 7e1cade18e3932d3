"""Reading ahead never holds up a reader that has gone."""

import threading

from spark_de.read.prefetch import read_ahead
from spark_de.storage import Store


def test_an_abandoned_read_waits_for_no_thread():
    """The garbage collector may end it at any point, also where Python holds the lock that a join needs."""
    has_started, may_end, has_ended = (threading.Event() for _ in range(3))

    def read(part):
        if part:
            has_started.set()
            may_end.wait(30)
            has_ended.set()
        yield part

    streams = read_ahead(Store("memory://abandoned"), [0, 1], read)
    assert list(next(streams)) == [0]
    assert has_started.wait(30)
    del streams
    assert not has_ended.is_set()
    may_end.set()
