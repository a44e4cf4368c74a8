"""Gathers what each HTML page shows. A handler returns a `Page`, or a path to redirect to."""
