"""Feeds Onward's parsers generated and damaged input. See docs/fuzzing.md."""
