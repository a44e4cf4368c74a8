"""A quick seeded slice of the generated programs. `make programs` runs many more."""

import pytest

from torture.programs.search import Settings, run_seeds


@pytest.fixture(params=["sqlite", "postgres"])
def scratch_url(request):
    return request.getfixturevalue("direct_postgres_url") if request.param == "postgres" else None


def assert_all_pass(result, count):
    assert not result.failures, "\n\n".join(map(str, result.failures[:3]))
    assert result.counts["program"] == count
    # The programs did meet faults, and ran again.
    assert result.counts["fault"] > count and result.counts["start"] > 1.5 * count


@pytest.mark.slow
def test_programs_keep_the_promises_in_the_sandbox(scratch_url):
    result = run_seeds(Settings(), scratch_url, range(1, 101))
    assert_all_pass(result, 100)
    assert all(result.counts[kind] for kind in ("undo", "resolve", "signal", "cancel", "cancelled", "write"))


@pytest.mark.slow
def test_programs_keep_the_promises_on_a_worker(scratch_url):
    assert_all_pass(run_seeds(Settings(on_workers=True), scratch_url, range(1, 21)), 20)
