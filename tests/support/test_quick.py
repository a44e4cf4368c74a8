"""The quick run takes the right tests, and none of them can start a process."""

import contextlib
import subprocess
import sys

import pytest

from tests.support import quick


def test_a_test_of_both_databases_is_quick_only_on_sqlite(request, url):
    assert quick.is_quick(request.node) == url.startswith("sqlite")


def test_a_test_with_a_project_is_not_quick(request, project_at):
    assert not quick.is_quick(request.node)


@pytest.mark.slow
def test_starting_a_process_fails_a_quick_test_even_if_it_catches_the_error():
    with (
        pytest.raises(pytest.fail.Exception, match=r"pytest\.mark\.slow"),
        quick.forbidding_processes(),
        contextlib.suppress(BaseException),
    ):
        subprocess.run([sys.executable, "-c", ""])
