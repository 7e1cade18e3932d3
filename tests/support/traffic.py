"""Count what is read from local files."""

import io
from collections import Counter
from contextlib import contextmanager

import pyarrow as pa

from tests.support.faults import intercepted


@contextmanager
def bytes_read():
    """A counter of the bytes read from each path."""
    counts = Counter()

    class Counted(io.FileIO):
        def read(self, size=-1):
            data = super().read(size)
            counts[self.name] += len(data)
            return data

    def around(name, arguments, call):
        if name == "open_input":
            return pa.PythonFile(Counted(arguments[1]), mode="r")
        result = call()
        if name in ("read", "read_ranges"):
            counts[arguments[1]] += len(result) if name == "read" else sum(map(len, result))
        return result

    with intercepted(around):
        yield counts
