"""Choose the decoder of manifests, whatever their size."""

import math
from contextlib import contextmanager
from unittest import mock

from spark_de.format.metadata import avro_columns


@contextmanager
def decoded_together():
    """It is an error if the decoder gives up on a file that has rows."""
    one_by_one = avro_columns._OneByOne

    def only_if_empty(definition, rows):
        assert not rows
        return one_by_one(definition, rows)

    with mock.patch.multiple(avro_columns, _MANY_ROWS=1, _OneByOne=only_if_empty):
        yield


def decoded_one_by_one():
    return mock.patch.object(avro_columns, "_MANY_ROWS", math.inf)
