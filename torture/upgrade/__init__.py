"""Upgrades a database from 0.1.0 while that release works on it. See docs/upgrading.md."""
