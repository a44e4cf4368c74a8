"""Enforces `key=`, `unique=` and `replace=`."""
