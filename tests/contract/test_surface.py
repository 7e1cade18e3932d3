import pytest

import spark_de as de
from spark_de.cli.arguments import parser
from tests.contract.surface import RECORD, surface


def test_no_public_name_or_argument_is_removed_or_changed():
    assert set(RECORD.read_text().splitlines()) - set(surface()) == set()


def test_every_addition_is_deliberate():
    """If it is, record it with `python -m tests.contract.surface`."""
    assert set(surface()) - set(RECORD.read_text().splitlines()) == set()


def test_every_public_name_can_be_imported():
    assert [getattr(de, name).__name__ for name in de.__all__] == de.__all__


def test_the_command_prints_the_version(capsys):
    with pytest.raises(SystemExit):
        parser().parse_args(["--version"])
    assert capsys.readouterr().out == f"spark-de {de.__version__}\n"


@pytest.mark.parametrize(
    ("method", "given", "message"),
    [
        ("backfill", {"retry": 2}, "retries"),
        ("backfill", {"policy": None}, "policy"),
        ("preview", {"commit_every": 5}, "takes no `commit_every`"),
        ("backfill_shard", {"shard": (0, 1), "limit": 5}, "takes no `limit`"),
    ],
)
def test_a_run_option_that_would_be_ignored_is_refused(path, method, given, message):
    t = de.Table.create(path, "a int, b int", local=True)
    with pytest.raises(de.InvalidInput, match=message):
        getattr(t, method)("b", lambda batch: batch["a"], inputs=["a"], **given)
