"""The peers themselves, without spark-de: if these fail, the fault is not ours."""

from datetime import datetime

import pyarrow as pa
import pytest

from tests.peers.process import PeerError, PeerLost


def test_java_and_pypaimon_read_each_others_tables(peer, java, pypaimon, location):
    at = datetime(2024, 2, 29, 12, 30)
    rows = pa.table({"id": [1, 2, 3], "label": ["a", "b", None], "at": [at] * 3})
    peer.create(location.name, rows.schema)
    peer.append(location.name, rows)
    peer.update_by_row_id(location.name, pa.table({"_ROW_ID": [2], "label": ["c"]}))
    peer.delete(location.name, [1])

    expected = [
        {"id": 1, "label": "a", "at": at, "_ROW_ID": 0},
        {"id": 3, "label": "c", "at": at, "_ROW_ID": 2},
    ]
    assert java.read(location.name).to_pylist() == expected
    assert pypaimon.read(location.name).to_pylist() == expected
    assert (location.path / "snapshot" / "snapshot-3").exists()


def test_an_error_arrives_with_the_peers_message(peer, location):
    with pytest.raises(PeerError, match=location.path.name):
        peer.read(location.name)
    assert peer.run("result = [n + 1, data]", n=1, data=b"\xff") == [2, b"\xff"]


def test_a_peer_that_hangs_or_dies_fails_only_that_call(pypaimon, monkeypatch):
    with pytest.raises(PeerLost, match="(?s)ended.*last words"):
        pypaimon.run("import os; print('last words', flush=True); os._exit(1)")
    with monkeypatch.context() as patch, pytest.raises(PeerLost, match="did not answer"):
        patch.setattr(pypaimon, "call_seconds", 0.1)
        pypaimon.run("import threading; threading.Event().wait()")
    assert pypaimon.run("result = 1") == 1
