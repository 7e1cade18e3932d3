from tests.contract.surface import RECORD, surface


def test_no_public_name_or_argument_is_removed_or_changed():
    assert set(RECORD.read_text().splitlines()) - set(surface()) == set()


def test_every_addition_is_deliberate():
    """If it is, record it with `python -m tests.contract.surface`."""
    assert set(surface()) - set(RECORD.read_text().splitlines()) == set()
