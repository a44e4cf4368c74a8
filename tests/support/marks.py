"""Decorators that restrict a test of `url` or `project` to one database."""

import pytest

only_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)
