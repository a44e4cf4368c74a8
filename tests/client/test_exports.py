"""`onward` exports the same names to Python and to type checkers."""

import ast
from pathlib import Path

import pytest

import onward


def test_type_checkers_see_the_names_that_python_exports():
    tree = ast.parse(Path(onward.__file__).read_text())
    (branch,) = (node for node in tree.body if isinstance(node, ast.If))
    # Type checkers export an imported name only if it is written `X as X`.
    declared = {alias.asname: node.module for node in branch.body for alias in node.names}
    assert declared == onward._MODULE_OF


def test_a_star_import_gives_every_export():
    namespace = {}
    exec("from onward import *", namespace)
    assert sorted(namespace.keys() - {"__builtins__"}) == onward.__all__ == dir(onward)
    assert all(namespace[name].__name__ == name for name in onward.__all__)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="module 'onward' has no attribute 'Missing'"):
        _ = onward.Missing
