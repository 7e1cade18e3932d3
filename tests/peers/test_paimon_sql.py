"""Paimon's SQL runs as pasted. Java Paimon runs each case too, as the control."""

import re

import pytest

import spark_de as de
from tests.peers.paimon_cases import BIRDS, CASES
from tests.peers.process import PeerError
from tests.support.samples import make, rows


@pytest.mark.parametrize("case", CASES)
def test_a_case_gives_the_rows_that_java_gives(spark, java, warehouse, new_location, tmp_path, case):
    *statements, expected = CASES[case]
    (tmp_path / "song").write_bytes(b"tra l")

    def ours(text):
        return de.sql(spark, text, warehouse=warehouse)

    def run(engine):
        birds = new_location()
        make(birds.path, *BIRDS, partition_by=["day"])
        names = {"t": birds.path.name, "u": new_location().path.name, "file": (tmp_path / "song").as_uri()}
        texts = [statement.format(**names) for statement in statements]
        try:
            return [engine(text) for text in texts][-1]
        finally:
            for key in re.findall(r"(?m)^SET (.*)=", "\n".join(texts)):
                engine(f"RESET {key}")

    if isinstance(expected, str):
        with pytest.raises(de.Error, match=expected):
            run(ours)
        with pytest.raises(PeerError):
            run(java.sql)
    else:
        assert sorted(rows(run(ours).toArrow()), key=repr) == expected
        assert sorted(rows(run(java.sql)), key=repr) == expected
