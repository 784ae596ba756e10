from tests import surface


def test_no_public_name_argument_or_flag_is_gone():
    """Users' programs rely on each line."""
    today = set(surface.snapshot().splitlines())
    assert [line for line in surface.SNAPSHOT.read_text().splitlines() if line not in today] == []


def test_the_snapshot_and_the_reference_are_up_to_date():
    assert surface.SNAPSHOT.read_text() == surface.snapshot(), "Run: python -m tests.surface"
    assert surface.REFERENCE.read_text() == surface.reference(), "Run: python -m tests.surface"
