import contextlib

import pytest

from tests.support.driving import Driver


@pytest.fixture
def driver(url):
    with contextlib.closing(Driver(url)) as driver:
        yield driver
