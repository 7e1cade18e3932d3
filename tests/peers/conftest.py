import contextlib
import uuid
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.peers.clients import Java, Lakehouse, PyPaimon
from tests.support.mirrors import iceberg_catalog


class Location(NamedTuple):
    name: str  # for the peers
    path: Path  # for spark-de


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    """A Paimon file-system warehouse: the table `default.x` lives in `default.db/x`."""
    path = tmp_path_factory.mktemp("warehouse")
    (path / "default.db").mkdir()
    return path


@pytest.fixture
def new_location(warehouse):
    """A function that gives the name and path of a table that does not exist yet."""

    def make():
        table = f"t_{uuid.uuid4().hex[:12]}"
        return Location(f"default.{table}", warehouse / "default.db" / table)

    return make


@pytest.fixture
def location(new_location):
    return new_location()


@pytest.fixture(scope="session")
def java(warehouse, tmp_path_factory):
    with contextlib.closing(Java(warehouse, tmp_path_factory.mktemp("java"))) as peer:
        yield peer


@pytest.fixture(scope="session")
def pypaimon(warehouse, tmp_path_factory):
    with contextlib.closing(PyPaimon(warehouse, tmp_path_factory.mktemp("pypaimon"))) as peer:
        yield peer


@pytest.fixture(params=["java", "pypaimon"])
def peer(request):
    """Each peer in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def ice(tmp_path_factory):
    """The catalog `ice` of `lakehouse`, as pyiceberg sees it."""
    return iceberg_catalog(tmp_path_factory.mktemp("ice"))


@pytest.fixture(scope="session")
def lakehouse(ice, tmp_path_factory):
    database = Path(ice.properties["uri"].removeprefix("sqlite:///"))
    with contextlib.closing(Lakehouse(tmp_path_factory.mktemp("lakehouse"), database)) as peer:
        yield peer
